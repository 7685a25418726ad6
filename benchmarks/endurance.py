"""A server under load: releases and rollbacks fail no request, and memory stays flat.

python -m benchmarks.endurance        (about ten seconds)
"""

import argparse
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.load import send_load, vitfit_server
from tests.colours import RGB, colour_photo, two_unlike_bundles, write_photos
from vitfit import Predictor, release

CLIENTS = 4


def swap_under_load(folder, swaps):
    """Promote and roll back in turn, checking each answer against the version that it names."""
    registry, photos = folder / "registry", write_photos(folder / "photos")
    images = [photo.read_bytes() for photo in photos]
    small, large = two_unlike_bundles(folder)
    release.promote(small, registry=registry, force="load trial")
    stop = threading.Event()
    with vitfit_server("--registry", registry) as server, ThreadPoolExecutor(1) as background:
        load = background.submit(
            send_load, server, images, clients=CLIENTS, requests=1_000_000, seconds=180, stop=stop
        )
        try:
            waits = []
            for swap in range(swaps):
                if swap % 2:
                    live = release.rollback(registry=registry)
                else:
                    live = release.promote(large, registry=registry, force="load trial")
                waits.append(_wait_for(server, images, live.version))
                time.sleep(0.1)
        finally:
            stop.set()
        replies = load.result()

    versions = release.list(registry=registry)
    expected = {each.version: Predictor(each.path).predict(photos) for each in versions}
    answered = [reply for reply in replies if reply.status == 200]
    return {
        "swaps followed": len(waits),
        "slowest swap, s": round(max(waits), 2),
        "requests": len(replies),
        "versions that answered": len({reply.json["version"] for reply in answered}),
        "failed requests": len(replies) - len(answered),
        "answers unlike their version's": sum(not _matches(reply, expected) for reply in answered),
    }


def memory_under_load(folder, requests):
    """Resident memory after each tenth of the requests. One upload in four is not an image."""
    images = [colour_photo(colour, (1280, 512), "JPEG") for colour in RGB] + [b"not an image"]
    with vitfit_server(two_unlike_bundles(folder)[1]) as server:
        process, sizes, unexpected = psutil.Process(server.process.pid), [], 0
        for _ in range(10):
            replies = send_load(server, images, clients=CLIENTS, requests=requests // 10)
            unexpected += sum(r.status != (200 if r.upload < len(RGB) else 422) for r in replies)
            sizes.append(round(process.memory_info().rss / 1e6, 1))
    return {
        "requests": requests,
        "unexpected statuses": unexpected,
        "MB after each tenth": sizes,
        "MB gained after the first tenth": round(sizes[-1] - sizes[0], 1),
    }


def _wait_for(server, images, version):
    started = time.monotonic()
    while send_load(server, images, clients=1, requests=1)[0].json["version"] != version:
        if time.monotonic() > started + 30:
            raise TimeoutError(f"the server did not move to version {version}")
        time.sleep(0.02)
    return time.monotonic() - started


def _matches(reply, expected):
    (given,), wanted = reply.json["predictions"], expected[reply.json["version"]][reply.upload]
    same_class = (given["label"], given["index"]) == (wanted.label, wanted.index)
    return same_class and abs(given["confidence"] - wanted.confidence) < 1e-5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--swaps", type=int, default=20)
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    print("| trial | measure | result |\n| --- | --- | --- |")
    for trial, size in (
        (swap_under_load, arguments.swaps),
        (memory_under_load, arguments.requests),
    ):
        with tempfile.TemporaryDirectory() as folder:
            for measure, result in trial(Path(folder), size).items():
                print(f"| {trial.__name__.replace('_', ' ')} | {measure} | {result} |")


if __name__ == "__main__":
    main()

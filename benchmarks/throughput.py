"""Images a second over HTTP, against `Predictor` and a plain FastAPI and timm server.

    python -m benchmarks.throughput BUNDLE TIMM_MODEL IMAGES...        (about a minute)

Each request holds one image. The contenders take turns, and each server is shown at the number
of clients that suits it best.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from itertools import cycle, islice

from benchmarks.load import running, send_load, vitfit_server
from vitfit import Predictor
from vitfit.cores import usable_cores
from vitfit.evaluation.hardware import this_hardware
from vitfit.images.files import find_images

MOST_IMAGES = 256
MOST_REQUESTS = 20_000


def direct_rate(predictor, files, seconds):
    started, done = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        done += len(predictor.predict(files))
    return done / (time.perf_counter() - started)


def http_rate(server, images, clients, seconds):
    started = time.perf_counter()
    replies = send_load(server, images, clients=clients, requests=MOST_REQUESTS, seconds=seconds)
    elapsed = time.perf_counter() - started
    if failed := [reply for reply in replies if reply.status != 200]:
        raise RuntimeError(f"{len(failed)} requests failed: {failed[0]}")
    return len(replies) / elapsed


def at_best_clients(server, images, seconds):
    """Warm the server, and find the number of clients at which it is fastest."""
    http_rate(server, images, 1, seconds / 3)
    choices = sorted({1, usable_cores(), 2 * usable_cores(), min(4 * usable_cores(), 64)})
    best = max(choices, key=lambda clients: http_rate(server, images, clients, seconds / 2))
    return best, partial(http_rate, server, images, best)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle")
    parser.add_argument("source", help="the timm model that the bundle was made from")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each contender, a round")
    arguments = parser.parse_args()
    files = list(islice(cycle(find_images(arguments.images)), MOST_IMAGES))
    images = [file.read_bytes() for file in files]
    predictor = Predictor(arguments.bundle)
    predictor.predict(files)
    size, source = predictor.contract.size, arguments.source.removeprefix("timm/")
    peer = (sys.executable, "-m", "benchmarks.plain_server", source, *size, len(predictor.labels))

    with vitfit_server(arguments.bundle) as ours, running(*peer) as plain:
        contenders = {
            "`Predictor`": ("", partial(direct_rate, predictor, files)),
            "`vitfit serve`": at_best_clients(ours, images, arguments.seconds),
            "FastAPI and timm": at_best_clients(plain, images, arguments.seconds),
        }
        rounds = [
            [rate(arguments.seconds) for _, rate in contenders.values()]
            for _ in range(arguments.rounds)
        ]

    print(f"{source} at {size.spelled()}, median of {len(rounds)} rounds, on {this_hardware()}\n")
    print("| contender | clients | images a second | `vitfit serve` over it (range) |")
    print("| --- | --- | --- | --- |")
    for column, (name, (clients, _)) in enumerate(contenders.items()):
        rate = statistics.median(rates[column] for rates in rounds)
        ratios = [rates[1] / rates[column] for rates in rounds]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {clients} | {rate:.1f} | {ratio} |")


if __name__ == "__main__":
    main()

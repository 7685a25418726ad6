"""Answer uploaded images over HTTP, with a page to try it on."""

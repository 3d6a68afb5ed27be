"""The sources, which read a pipeline's raw rows and lose nothing. Parsing text into types comes later, in `parsing`.

`base` defines what a source is. `files`, `sql`, `http` and `function` hold one source each, and the other modules hold
what several of them share.

As in `Origin.place`, a `place` is the path, URL or database that rows came from, written without secrets so that it can
be logged and stored.
"""

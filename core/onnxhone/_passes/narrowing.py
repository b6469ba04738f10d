from onnxhone._passes.pipeline import Pass


class NarrowTypes(Pass):
    _limits = {}
    _narrow_io = False

    def __init__(self, **k): ...

"""The layers of the library. Each may use those that it lists, and whatever lies beneath those."""

# Lowest first, so an arrow that points up is an error here.
_LAYERS = {
    "base": [],
    "proto": [],
    "interop/arrays": ["base"],
    "graph": ["base"],
    "program": ["graph", "proto"],
    "ops": ["program"],
    "control_flow": ["ops"],
    "backward": ["control_flow"],
    "numerics": ["control_flow"],
    "nn": ["backward"],
    "kernels": ["graph"],
    "passes": ["kernels"],
    "lowering": ["passes"],
    "executor": ["lowering", "program", "interop/arrays"],
    "distributed": ["ops", "kernels"],
    "transforms": ["backward", "distributed", "executor"],
    "interop": ["nn", "executor"],
    "interop/export": ["interop"],
    "c_api": ["interop"],
    "inspect": ["transforms"],
    "training": ["inspect", "nn"],
    "cli": ["training", "interop/export"],
    "python": ["inspect", "interop/export", "numerics"],
}

def layers_above(layer):
    """The visibility of a layer's targets.

    Args:
      layer: A key of the table above.

    Returns:
      The packages of the layer, of those that may use it, of the public library and of the tests.
    """
    beneath = {}
    for name, uses in _LAYERS.items():
        beneath[name] = [name] + [lower for used in uses for lower in beneath[used]]
    users = [name for name in _LAYERS if layer in beneath[name]]
    return ["//:__pkg__", "//tests:__subpackages__"] + [
        "//{}:{}".format(name, "__subpackages__" if name == "kernels" else "__pkg__")
        for name in users
    ]

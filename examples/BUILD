[
    cc_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            "//:refluent",
            "//formats",
        ],
    )
    for name in [
        "gan",
        "super_resolution",
    ]
]

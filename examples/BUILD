[
    cc_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            "//:refluent",
            "//interop/arrays",
        ],
    )
    for name in [
        "gan",
        "super_resolution",
    ]
]

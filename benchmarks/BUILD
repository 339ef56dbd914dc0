[
    cc_binary(
        name = "lib%s.so" % name,
        srcs = [name + ".cc"],
        copts = [
            "-O3",
            "-march=native",
            "-ffp-contract=fast",
        ],
        linkshared = True,
        # Its object suits only the machine that built it.
        tags = [
            "manual",
            "no-cache",
        ],
    )
    for name in [
        "by_hand",
        "peak",
    ]
]

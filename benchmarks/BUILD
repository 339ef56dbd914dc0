cc_binary(
    name = "libby_hand.so",
    srcs = ["by_hand.cc"],
    copts = [
        "-O3",
        "-march=native",
    ],
    linkshared = True,
    # Its object suits only the machine that built it.
    tags = [
        "manual",
        "no-cache",
    ],
)

"""A rule for the front ends, which compile against the layers but find their code in librefluent.so."""

def _cc_headers(context):
    merged = cc_common.merge_cc_infos(cc_infos = [library[CcInfo] for library in context.attr.deps])
    return [CcInfo(compilation_context = merged.compilation_context)]

cc_headers = rule(
    implementation = _cc_headers,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
    provides = [CcInfo],
    doc = "The headers of some libraries, without their code.",
)

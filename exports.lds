/* What librefluent.so exports. The patterns are of mangled names, in which each part follows its length, since a
   demangled template starts with its return type. Of two that match, the linker takes the later. */

/* For the module and the binary of this very build. No installed header declares these, and any release may drop them. */
REFLUENT_PRIVATE {
  global:
    _ZN8refluent*; _ZNK8refluent*; _ZT[ISV]N8refluent*;
};

/* The names that refluent.h and refluent_c.h declare, and no more. A new namespace or class must be listed here. */
REFLUENT_0.1 {
  global:
    refluent_*;

    /* Functions and operators directly in refluent. After a function's name comes E, or B for a tag of the ABI. */
    _ZN8refluent2??[BE]*; _ZN8refluent3???[BE]*; _ZN8refluent4????[BE]*; _ZN8refluent5?????[BE]*;
    _ZN8refluent6??????[BE]*; _ZN8refluent7???????[BE]*; _ZN8refluent8????????[BE]*; _ZN8refluent9?????????[BE]*;
    _ZN8refluent10??????????[BE]*; _ZN8refluent11???????????[BE]*; _ZN8refluent12????????????[BE]*;
    _ZN8refluent13?????????????[BE]*; _ZN8refluent14??????????????[BE]*; _ZN8refluent15???????????????[BE]*;
    _ZN8refluent16????????????????[BE]*; _ZN8refluent17?????????????????[BE]*;
    _ZN8refluent18??????????????????[BE]*; _ZN8refluent19???????????????????[BE]*;
    _ZN8refluent20????????????????????[BE]*; _ZN8refluent21?????????????????????[BE]*;
    _ZN8refluent22??????????????????????[BE]*; _ZN8refluent23???????????????????????[BE]*;
    _ZN8refluent24????????????????????????[BE]*; _ZN8refluent[a-z][a-zA-Z][BE]*;

    /* Namespaces. Of nn, all but nn::internal. */
    _ZN8refluent4init*; _ZN8refluent6linalg*; _ZN8refluent5optim*; _ZN8refluent6random*; _ZNK8refluent5optim*;
    _ZN8refluent7special*;
    _ZN8refluent2nn[!8]*; _ZN8refluent2nn8????????[BE]*;

    /* Classes: their members and their const members, but not those of a private State. */
    _ZN8refluent5Array*; _ZNK8refluent5Array*;
    _ZN8refluent8Autocast*;
    _ZN8refluent4Axes*; _ZNK8refluent4Axes*;
    _ZN8refluent5Error*; _ZNK8refluent5Error*;
    _ZN8refluent8Executor[!5]*; _ZN8refluent8Executor5[a-z]*;
    _ZNK8refluent8Executor[!5]*; _ZNK8refluent8Executor5[a-z]*;
    _ZN8refluent13GradientError*; _ZNK8refluent13GradientError*;
    _ZN8refluent11NarrowFloat*; _ZNK8refluent11NarrowFloat*;
    _ZN8refluent7Profile*; _ZNK8refluent7Profile*;
    _ZN8refluent7Program*; _ZNK8refluent7Program*;
    _ZN8refluent5Scope[!5]*; _ZN8refluent5Scope5[a-z]*;
    _ZNK8refluent5Scope[!5]*; _ZNK8refluent5Scope5[a-z]*;
    _ZN8refluent9Selection*; _ZNK8refluent9Selection*;
    _ZN8refluent4Size*; _ZNK8refluent4Size*;
    _ZN8refluent9StaticRNN[!5]*; _ZN8refluent9StaticRNN5[a-z]*;
    _ZNK8refluent9StaticRNN[!5]*; _ZNK8refluent9StaticRNN5[a-z]*;
    _ZN8refluent4Step[!5]*; _ZN8refluent4Step5[a-z]*;
    _ZNK8refluent4Step[!5]*; _ZNK8refluent4Step5[a-z]*;
    _ZN8refluent8Variable*; _ZNK8refluent8Variable*;

    /* Type information and virtual tables, of what is thrown or derived from. */
    _ZT[ISV]N8refluent5ErrorE; _ZT[ISV]N8refluent13GradientErrorE; _ZT[ISV]N8refluent5optim*;

    /* What the headers' inline functions call. */
    _ZN8refluent2ir12refuse_dtypeE*;
  local:
    *;
};

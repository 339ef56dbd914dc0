# Defines the target Refluent::refluent.
if(NOT TARGET Refluent::refluent)
  get_filename_component(_refluent_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(Refluent::refluent SHARED IMPORTED)
  set_target_properties(Refluent::refluent PROPERTIES
    IMPORTED_LOCATION "${_refluent_prefix}/lib/librefluent.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_refluent_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    # A process has one C++ library, and the system's may be too old for ours.
    INTERFACE_LINK_LIBRARIES "${_refluent_prefix}/lib/refluent/libstdc++.so.6")
  unset(_refluent_prefix)
endif()

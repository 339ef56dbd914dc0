# Defines the targets Refluent::c, for refluent_c.h, and Refluent::refluent, for refluent.h too. A Fortran target adds
# ${Refluent_FORTRAN_MODULE} to its sources.
get_filename_component(_refluent_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(Refluent_FORTRAN_MODULE "${_refluent_prefix}/include/refluent_c.f90")
foreach(_refluent_target Refluent::c Refluent::refluent)
  if(NOT TARGET ${_refluent_target})
    add_library(${_refluent_target} SHARED IMPORTED)
    set_target_properties(${_refluent_target} PROPERTIES
      IMPORTED_LOCATION "${_refluent_prefix}/lib/librefluent.so"
      INTERFACE_INCLUDE_DIRECTORIES "${_refluent_prefix}/include")
  endif()
endforeach()
set_target_properties(Refluent::refluent PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_20)
unset(_refluent_prefix)

cmake_minimum_required(VERSION 3.16)
project(dynamics C)

# Configure with -DRefluent_DIR="$(refluent config --cmake-dir)".
find_package(Refluent 0.1 REQUIRED)
find_package(Python REQUIRED)

# Python writes the program file once. The simulators need only that file.
add_custom_command(OUTPUT potential.pb
  COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/potential.py" potential.pb
  DEPENDS potential.py
  VERBATIM)
add_custom_target(potential ALL DEPENDS potential.pb)

enable_testing()

add_executable(dynamics dynamics.c)
set_target_properties(dynamics PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(dynamics PRIVATE Refluent::c m)
add_test(NAME energy_is_conserved COMMAND dynamics potential.pb)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  add_executable(dimer "${Refluent_FORTRAN_MODULE}" dimer.f90)
  target_link_libraries(dimer PRIVATE Refluent::c)
  add_test(NAME fortran_gets_the_force COMMAND dimer)
endif()

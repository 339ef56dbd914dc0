! The force between two atoms, from the gradient of potential.pb.
program dimer
  use refluent_c
  implicit none
  real(c_double), target, asynchronous :: x(3, 2) = 0, slopes(3, 2), box = 1d4, cutoff = 1d3
  integer(c_int32_t), target, asynchronous :: pairs(2, 1) = reshape([0, 1], [2, 1])
  character, parameter :: nul = c_null_char
  type(c_ptr) :: model, forces

  call refluent_check(refluent_load("potential.pb"//nul, model=model))
  call refluent_check(refluent_gradient(model, "energy"//nul, "positions"//nul, "slopes"//nul))
  call refluent_check(refluent_prepare(model, "cpu"//nul, 1, forces))
  call refluent_check(refluent_feed(forces, "positions"//nul, c_loc(x), REFLUENT_FLOAT64, 2, [integer(c_int64_t) :: 2, 3]))
  call refluent_check(refluent_feed(forces, "pairs"//nul, c_loc(pairs), REFLUENT_INT32, 2, [integer(c_int64_t) :: 1, 2]))
  call refluent_check(refluent_feed(forces, "box"//nul, c_loc(box), REFLUENT_FLOAT64, 0))
  call refluent_check(refluent_feed(forces, "cutoff"//nul, c_loc(cutoff), REFLUENT_FLOAT64, 0))
  call refluent_check(refluent_fetch(forces, "slopes"//nul, c_loc(slopes), REFLUENT_FLOAT64, 6_c_int64_t))

  x(1, 2) = 1
  call refluent_check(refluent_run(forces))
  print *, "force on the second atom:", -slopes(:, 2)
  ! At a distance of 1, the slope of 4 (r^-12 - r^-6) is -24.
  if (.not. abs(slopes(1, 2) + 24) < 1d-9) error stop "the force is wrong"
end program

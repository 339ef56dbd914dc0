// The routines of LAPACK and BLAS, by element type. They take matrices by columns, so a matrix that is stored by rows
// is its own transpose to them.
#pragma once

#include <cstddef>
#include <type_traits>

extern "C" {
void openblas_set_num_threads(int threads);
int openblas_get_num_threads();
}

namespace refluent::kernels::lapack {

// Fortran takes everything by address, and then the length of each string.
using Option = const char*;
using Count = const int*;
using Length = size_t;

template <typename T>
struct Signatures {
  using potrf = void(Option, Count, T*, Count, int*, Length);
  using getrf = void(Count, Count, T*, Count, int*, int*);
  using geqrf = void(Count, Count, T*, Count, T*, T*, Count, int*);
  using orgqr = void(Count, Count, Count, T*, Count, const T*, T*, Count, int*);
  using syevd = void(Option, Option, Count, T*, Count, T*, T*, Count, int*, Count, int*, Length, Length);
  using gesdd = void(Option, Count, Count, T*, Count, T*, T*, Count, T*, Count, T*, Count, int*, int*, Length);
  using gemm = void(Option, Option, Count, Count, Count, const T*, const T*, Count, const T*, Count, const T*, T*,
                    Count, Length, Length);
  using trsv = void(Option, Option, Option, Count, const T*, Count, T*, Count, Length, Length, Length);
  using trsm = void(Option, Option, Option, Option, Count, Count, const T*, const T*, Count, T*, Count, Length, Length,
                    Length, Length);
};

#define REFLUENT_ROUTINE(name)                           \
  extern "C" Signatures<float>::name s##name##_;         \
  extern "C" Signatures<double>::name d##name##_;        \
  template <typename T>                                  \
  constexpr typename Signatures<T>::name* name##_for() { \
    if constexpr (std::is_same_v<T, float>) {            \
      return s##name##_;                                 \
    } else {                                             \
      return d##name##_;                                 \
    }                                                    \
  }
REFLUENT_ROUTINE(potrf)
REFLUENT_ROUTINE(getrf)
REFLUENT_ROUTINE(gemm)
REFLUENT_ROUTINE(geqrf)
REFLUENT_ROUTINE(orgqr)
REFLUENT_ROUTINE(syevd)
REFLUENT_ROUTINE(gesdd)
REFLUENT_ROUTINE(trsv)
REFLUENT_ROUTINE(trsm)
#undef REFLUENT_ROUTINE

}  // namespace refluent::kernels::lapack

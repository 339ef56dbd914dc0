# The build and test environment. `./dev` makes it on first use.
name: refluent
channels: [conda-forge]
dependencies:
  - bazel=7.7.1
  - buildifier=8.5.1
  - gxx_impl_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - libprotobuf=6.33.5
  - onednn ==3.13.4 threadpool*
  - libopenblas ==0.3.34 pthreads*
  - catch2=3.16.0
  - libhwy=1.4.0
  - xbyak=7.37
  - nanobind=2.12.0
  - cli11=2.7.2
  - fmt=12.2.0
  - nlohmann_json=3.12.0
  - miniz=3.1.1
  - python=3.12
  - numpy=2.5.4
  - ml_dtypes=0.5.4
  - scipy=1.18.1
  - scikit-learn=1.9.1
  - matplotlib-base=3.11.2
  - pytest=9.1.1
  - mypy=1.20.0
  - ruff=0.16.9
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - patchelf=0.19.2
  - pyelftools=0.32
  - wheel=0.48.0

# The systems that Refluent is compared with. `./dev peers` makes this environment on first use.
name: refluent-peers
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu>=2.10
  - torchvision
  - jaxlib >=0.9 *cpu*
  - jax
  - numpy
  - onnx=1.21.0
  - onnxruntime * *cpu*
  - safetensors
  - scikit-learn
  - pillow
  - matplotlib-base
  - pytest
  - pip

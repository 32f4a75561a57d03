site_name: anypad
site_dir: build/site
use_directory_urls: false
theme: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tasks: [convert.md, caches.md, masking.md, deployment.md, ranges.md, arrays.md, borders.md, frameworks.md]
  - Targets: [onnx-support.md, tvm.md, coreml.md, executorch.md, ncnn.md]
  - Reference: [semantics.md, api.md, results.md, performance.md, architecture.md]

PYTHON ?= python3
# ONNX Runtime and OpenVINO send telemetry unless these are set.
export ORT_DISABLE_TELEMETRY := 1
export CI := true
# Without cached bytecode, each of the tests' many processes would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

GRAPHS ?= 20000
NETWORKS ?= 200
SEED ?= 0
BIN := .venv/bin
NEWEST_TESTS := tests/test_kernel tests/test_arrays/test_tensors tests/test_compat/test_torch.py \
	tests/test_torch tests/test_capture
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard src/anypad/kernel/*/*.cpp src/anypad/kernel/*/*.h)

.PHONY: demo generate test fuzz fuzz-masking lint sanitize test-arm test-windows test-oldest docs
.PHONY: test-newest test-gpu bench-gpu
.PHONY: census bench bench-models bench-pretrained bench-guard

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

generate: .venv/installed
	$(BIN)/python examples/generate.py

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile --timeout 300

fuzz: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(GRAPHS) $(SEED)

fuzz-masking: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m support.random_networks $(NETWORKS) $(SEED)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

sanitize: .venv/installed
	bash scripts/sanitize.sh

test-arm:
	bash scripts/test_arm.sh

test-windows:
	bash scripts/test_windows.sh

test-oldest: .venv/installed
	$(BIN)/python scripts/test_oldest.py

# These two run in $(PYTHON), which needs anypad, pytest, hypothesis, CuPy and a torch for CUDA.
test-gpu:
	$(PYTHON) -m pytest -q $(addprefix tests/test_arrays/test_tensors/,test_triton.py gpu_checks.py) tests/test_torch/gpu_masked_checks.py

bench-gpu:
	$(PYTHON) -m benchmarks.gpu

# The arrays and the capture on the newest torch, which is what a new user gets.
test-newest: .venv-newest/installed
	.venv-newest/bin/pytest -q -n 2 --dist loadfile $(NEWEST_TESTS)

.venv-newest/installed: $(BUILD_INPUTS) requirements-newest.txt
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --no-compile -r requirements-newest.txt -e ".[convert]"
	touch $@

bench: .venv/installed
	$(BIN)/python -m benchmarks

bench-models: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.corpus
	PYTHONPATH=tests $(BIN)/python -m benchmarks.models
	PYTHONPATH=tests $(BIN)/python -m benchmarks.conversion

# CENSUS takes options, such as CENSUS="--target openvino timm".
census: .venv-census/installed
	.venv-census/bin/python -m benchmarks.census $(CENSUS)

.venv-census/installed: $(BUILD_INPUTS) benchmarks/census/requirements.txt
	$(PYTHON) -m venv .venv-census
	.venv-census/bin/pip install --quiet --no-compile -r benchmarks/census/requirements.txt -e ".[convert]"
	touch $@

bench-guard: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.range_guard

bench-pretrained: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.pretrained

docs: .venv/installed
	$(BIN)/pip install --quiet "mkdocs>=1.6,<2"
	$(BIN)/python scripts/support_table.py
	$(BIN)/python scripts/target_table.py
	$(BIN)/python scripts/draw_frozen.py
	$(BIN)/python scripts/draw_leak.py
	$(BIN)/mkdocs build --strict

.venv-demo/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv-demo
	ANYPAD_ALLOW_FALLBACK=1 .venv-demo/bin/pip install --quiet torch==2.13.0 -e ".[convert]"
	touch $@

# Compiling every module of every peer would take longer than installing them.
.venv/installed: $(BUILD_INPUTS) requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt -e ".[convert,jax,dask,openvino,tvm,coreml,executorch,ncnn]"
	touch $@

PYTHON ?= python3
LOWEST_PYTHON ?= $(PYTHON)
BIN := .venv/bin

.PHONY: demo test test-lowest test-providers catalogue

demo: .venv/verify
	mkdir -p build
	$(BIN)/python examples/transformer.py build/transformer.onnx
	$(BIN)/onnxhone build/transformer.onnx build/better.onnx --target-opset 23 --verify --report build/report.html

test: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --dist loadgroup

# Each dependency at its lower bound, in a fresh environment. LOWEST_PYTHON may be 3.10 to 3.12.
test-lowest: .venv/test
	$(BIN)/uv venv --quiet --clear --python $(LOWEST_PYTHON) build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct \
		--editable ".[prove]" "pytest>=8.3"
	build/lowest/bin/pytest tests/release/test_any_versions.py

# The CUDA provider over stub libraries, and the WebGPU provider on whatever adapter there is.
test-providers: .venv/test .venv/webgpu
	$(BIN)/python -m bench.providers.stubs build/stubs
	CUDA_STUBS=build/stubs $(BIN)/pytest -n auto tests/providers/test_providers.py

# To prove only what has changed: make catalogue PROVE="my_rule other_rule"
catalogue: .venv/prove
	$(BIN)/onnxhone prove --json $(PROVE) | $(BIN)/python -m tests.docs.generated
	$(BIN)/python -m tests.docs.stub

# One stamp for each extra that has been installed.
.venv/%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[$*]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test catalogue

demo: .venv/verify
	mkdir -p build
	$(BIN)/python examples/transformer.py build/transformer.onnx
	$(BIN)/onnxhone build/transformer.onnx build/better.onnx --verify --report build/report.html

test: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --dist loadgroup

# To prove only what has changed: make catalogue PROVE="my_rule other_rule"
catalogue: .venv/prove
	$(BIN)/onnxhone prove --json $(PROVE) | $(BIN)/python -m tests.docs.generated
	$(BIN)/python -m tests.docs.stub

# One stamp for each extra that has been installed.
.venv/%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# Each target sets up .venv by itself.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The extra that this machine's NVIDIA driver supports, or nothing without a GPU.
DRIVER := $(shell $(PYTHON) -c "import ctypes as c; v = c.c_int(); cuda = c.CDLL('libcuda.so.1'); \
	cuda.cuInit(0) or cuda.cuDriverGetVersion(c.byref(v)); \
	print('cuda13' if v.value >= 13000 else 'cuda12' if v.value >= 12000 else '')" 2>/dev/null)
RUNTIME := $(or $(DRIVER),jpeg)
# The tests compile every CUDA kernel, which needs NVIDIA's compilers but no GPU.
COMPILERS := $(or $(DRIVER),$(if $(filter Linux,$(shell uname)),cuda13,jpeg))
PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal

# The folder reaches the program through the environment, so that no character of its name is special.
override DATA := $(value DATA)
export DATA
# The tests start hundreds of processes, each of which would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-cuda fuzz lint bench docs site schemas
.PRECIOUS: $(VENV)/with-%

run: $(VENV)/with-examples,$(RUNTIME)
	$(BIN)/python examples/contact_sheet.py $${DATA:+-- "$$DATA"}

test: $(VENV)/with-test,$(COMPILERS)
	$(BIN)/python -m pytest -m "not cuda and not slow" -ra $(PARALLEL) $(ARGS)

test-slow: $(VENV)/with-test,$(COMPILERS)
	$(BIN)/python -m pytest -m "not cuda and slow" -ra $(PARALLEL) $(ARGS)

# On the GPU if there is one, in one process, since tests measure its free memory. Otherwise on the emulated device.
test-cuda: $(VENV)/with-test,$(COMPILERS) $(if $(DRIVER),,$(VENV)/with-emulator)
	ARRAYKIT_REQUIRE_CUDA=1 $(BIN)/python $(if $(DRIVER),,tests/softgpu/run.py) -m pytest -m cuda -ra \
		$(if $(DRIVER),,$(PARALLEL)) $(ARGS)

fuzz: $(VENV)/with-fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror tests/softgpu/native/* tests/softgpu/python/softgpu/*.cpp
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench,$(RUNTIME)
	$(BIN)/python -m benchmarks $${DATA:+--data="$$DATA"} $(ARGS)

docs: $(VENV)/with-audio,docs,examples,plot
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/make_chart.py
	$(MAKE) site

# The pages as they are, without running the operators again. A broken link or docstring is an error.
site: $(VENV)/with-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "open build/site/index.html"

# With the compiler of the oldest protobuf that we support, whose code every later one runs.
schemas:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install -q grpcio-tools==1.62.3
	build/protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. arraykit/schemas/*.proto

# pip comes last, so an attempt that failed half-way is made again.
$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed: add PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: setup.cfg | $(BIN)/pip
	$(BIN)/python -m pip install -q -e ".[$*]"
	@touch $@

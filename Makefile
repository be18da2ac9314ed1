DEVICE ?= cpu
PYTHON ?= python3
TORCH ?= torch==2.13.0
EXTRAS ?= triton,vulkan
EXECUTORCH ?= executorch==1.4.1
GGML ?= llama.cpp=9222=cpu*
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
BIN := .venv/bin

NAMED := $(shell echo '$(DEVICE)' | tr 'A-Z,:' 'a-z  ')
# A device that needs a build of torch has its own mark, so that .venv is checked for it.
INSTALLED := .venv/$(firstword $(filter cuda xpu npu,$(NAMED)) installed)
RUNTIMES := $(addprefix .venv/,$(filter onnxruntime executorch mlx,$(NAMED)))
ifeq ($(filter ggml,$(sort $(NAMED)))$(XCONFORM_GGML),ggml)
export XCONFORM_GGML := $(CURDIR)/.tools/ggml
RUNTIMES += .tools/ggml/installed
endif

.PHONY: run test test-slow test-vendors test-windows lint site setup

run: setup
	$(BIN)/pytest --device=$(DEVICE) $(ARGS)

test: setup
	$(BIN)/pytest tests -n 3 --dist=worksteal -m 'not slow' $(ARGS)

test-slow: setup
	$(BIN)/pytest tests -n 2 -m slow $(ARGS)

test-vendors:
	PYTHON=$(PYTHON) tests/vendors/run.sh

test-windows:
	PYTHON=$(PYTHON) TORCH='$(TORCH)' tests/windows/run.sh $(ARGS)

site: setup
	$(BIN)/xconform report docs/results/*.json --out site $(ARGS)

# mypy and import-linter follow the installed names only through a link called xconform.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed && ln -sfn ../.. .venv/typed/xconform
	cd .venv/typed && ../bin/mypy --config-file ../../pyproject.toml \
		$(foreach package,conformance devices kernels reports,-p xconform.$(package))
	$(BIN)/mypy --strict --cache-dir=/dev/null make_venv.py
	cd .venv/typed && ../bin/lint-imports --no-logo --no-cache ../../pyproject.toml

setup: $(INSTALLED) $(RUNTIMES)

$(INSTALLED): pyproject.toml
	@$(PYTHON) make_venv.py '$(DEVICE)' '$(TORCH)' 'dev,$(EXTRAS)' '$(origin TORCH)'
	@touch $@ .venv/installed

# Each wheel of ExecuTorch is built for one version of torch, and not all of them say which.
.venv/executorch: PINNED = '$(TORCH)' '$(EXECUTORCH)'
.venv/onnxruntime .venv/executorch .venv/mlx: $(INSTALLED)
	$(BIN)/pip install --quiet $(PINNED) --editable '.[$(@F)]'
	touch $@

.tools/ggml/installed:
	$(if $(CONDA),,$(error ggml needs micromamba, mamba or conda, or your own build in XCONFORM_GGML))
	$(CONDA) create -y -q -p $(CURDIR)/$(@D) --override-channels -c conda-forge '$(GGML)'
	touch $@

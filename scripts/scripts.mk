.PHONY: packages bench bench-quick bench-programs bench-inspect test-scripts lint lint-format lint-tidy lint-python lint-shell

packages:
	@NVCC='$(NVCC)' scripts/setup.sh

# PYTHON is the interpreter that has PyTorch. For BENCH_FLAGS, see scripts/bench.py --help.
PYTHON ?= python3
bench: $(BUILD)/libspillway.so $(BUILD)/spillway bench-programs
	$(PYTHON) scripts/bench.py --library $< $(BENCH_FLAGS)

# Digests, and speeds against the table in docs/performance.md.
QUICK_ROWS := llm blocks-eager blocks-custom train jax-mlp
bench-quick: $(BUILD)/libspillway.so
	$(PYTHON) scripts/bench.py --library $< --timeout 60 $(QUICK_ROWS) $(BENCH_FLAGS)

bench-programs sim-tests: $(BUILD)/demo/live_allocations $(BUILD)/demo/kernels.fatbin
$(BUILD)/demo/live_allocations: $(BUILD)/obj/scripts/scaling/live_allocations.o | $(SIM)
	$(LINK_TO_DRIVER)

# LLAMA_CPP is the prefix of a llama.cpp that was built with CUDA, as shared libraries.
bench-programs: $(if $(LLAMA_CPP),$(BUILD)/demo/llama_steps)
$(BUILD)/demo/llama_steps: scripts/llama/llama_steps.cpp
	@mkdir -p $(@D)
	$(COMPILE) -isystem $(LLAMA_CPP)/include $< -o $@ -L$(LLAMA_CPP)/lib -lllama -lggml -lggml-base \
		-Wl,--allow-shlib-undefined,-rpath,$(abspath $(LLAMA_CPP)/lib)

bench-inspect: all $(BUILD)/demo/allocation_cost $(BUILD)/demo/kernels.fatbin
	$(PYTHON) scripts/bench_inspect.py --build $(BUILD) $(BENCH_FLAGS)

$(BUILD)/demo/allocation_cost: $(BUILD)/obj/scripts/scaling/allocation_cost.o | $(SIM)
	$(LINK_TO_DRIVER)

# Not pinned, so that a new driver function fails a test. Without it, that test is skipped.
$(BUILD)/newest-cuda:
	-PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --quiet --disable-pip-version-check \
		--no-deps --retries 1 --target $@ nvidia-cuda-runtime

sim-tests test-scripts: $(BUILD)/newest-cuda

test-scripts:
	CUDA_HOME=$(CUDA_HOME) SPILLWAY_TEST_BUILD=$(BUILD) PYTHONPATH=scripts:tests/programs $(PYTHON) -m unittest discover -s tests/scripts

# Every source file, committed or not. `make lint ONLY='pager tools'` narrows the C++ checks.
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(1)))
CXX_SOURCES = $(filter %.cpp %.hpp %.cu %.cuh,$(call sources,$(ONLY)))
LINT_VENV := $(BUILD)/venv

.PHONY: lint-layers
lint: lint-python lint-tidy lint-format lint-layers lint-shell

lint-layers:
	@echo layers
	@$(PYTHON) scripts/check_layers.py $(call sources)

lint-format:
	@echo clang-format
	@clang-format --dry-run --Werror $(CXX_SOURCES) </dev/null

lint-python: $(LINT_VENV)/installed
	$(LINT_VENV)/bin/ruff check --quiet
	$(LINT_VENV)/bin/ruff format --check --quiet
	$(LINT_VENV)/bin/mypy --no-error-summary

lint-shell:
	shellcheck .ci/run $(call sources,'*.sh' '*.sbatch')

$(LINT_VENV)/installed: scripts/lint-requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# clang-tidy takes the same units as the compiler, since their files are known not to clash. The
# files that are in none of them go by folder. One needs llama.cpp's headers, and so LLAMA_CPP.
TIDY_UNITS := $(UNIT_FOLDERS) launch inspect unit driver sim
$(foreach folder,$(UNIT_FOLDERS),$(eval \
	tidy_$(folder) := $(filter-out $(COMPILED_ALONE),$(call sources_in,$(folder)))))
tidy_launch := $(LAUNCH_SOURCES)
tidy_inspect := $(INSPECT_SOURCES)
tidy_unit := $(UNIT_SOURCES)
tidy_driver := $(DRIVER_SOURCES)
tidy_sim := $(SIM_SOURCES)
in_no_unit = $(filter-out $(if $(LLAMA_CPP),,scripts/llama/%) \
	$(foreach unit,$(TIDY_UNITS),$(tidy_$(unit))),$(filter %.cpp,$(1)))
tidy_sources = $(or $(tidy_$(1)),$(call in_no_unit,$(wildcard $(1:rest/%=%)/*.cpp)))
tidy_units_of = $(foreach unit,$(TIDY_UNITS),$(if $(filter $(tidy_$(unit)),$(1)),$(unit))) \
	$(patsubst %/,rest/%,$(sort $(dir $(call in_no_unit,$(1)))))

lint-tidy:
	@echo clang-tidy
	@$(MAKE) $(SUBMAKE_FLAGS) -s -k -Otarget \
		.clang-tidy $(patsubst %,$(BUILD)/tidy/%/passed,$(call tidy_units_of,$(CXX_SOURCES)))

# A unit that passed is checked again only when its folders, files or headers change.
TIDY_FLAGS = -std=c++20 $(INCLUDES) -DSPILLWAY_VERSION='"$(VERSION)"' -DSPILLWAY_CHECKED \
	-DCATCH_CONFIG_FAST_COMPILE $(LLAMA_CPP:%=-isystem %/include)
.SECONDEXPANSION:
$(BUILD)/tidy/%/passed: $$(sort $$(dir $$(call tidy_sources,$$*))) .clang-tidy scripts/tidy.py
	@mkdir -p $(@D)
	@printf '#include "%s"\n' $(call tidy_sources,$*) | \
		$(CXX) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $@.d -x c++ -
	@$(HUGE_HEAP) $(PYTHON) scripts/tidy.py $(@D)/unit.cc $(call tidy_sources,$*) --flags $(TIDY_FLAGS)
	@touch $@

-include $(shell find $(BUILD)/tidy -name 'passed.d' 2>/dev/null)

# The real programs of `make test-gpu`, and the soak.
RUNTIME_PROGRAMS := $(addprefix $(BUILD)/tests/,llama_shaped device_variable)
SOAK := $(BUILD)/tests/soak $(BUILD)/tests/soak_kernels.fatbin

$(RUNTIME_PROGRAMS): $(BUILD)/tests/%: tests/programs/cuda/%.cu \
		$(wildcard tests/programs/cuda/*.cuh tests/programs/cuda/*.hpp scripts/cuda/*.hpp) | $(SIM)
	@mkdir -p $(@D)
	$(NVCC) -std=c++20 -O2 -I. -Werror all-warnings -Wno-deprecated-gpu-targets --threads 0 \
		$(GENCODE) -cudart static $< -o $@ -L$(BUILD)/sim -l:libcuda.so.1

$(BUILD)/tests/soak: $(call objects,tests/programs/soak/*.cpp) | $(SIM)
	$(LINK_TO_DRIVER)

$(BUILD)/tests/soak_kernels.fatbin: $(FATBINS)/tests/programs/soak/kernels.fatbin
	install -D -m 644 $< $@

gpu-tests: $(RUNTIME_PROGRAMS) $(SOAK)

# For SOAK_FLAGS, see tests/programs/run_soak.py --help.
.PHONY: soak
soak: $(BUILD)/libspillway.so $(SOAK)
	$(PYTHON) tests/programs/run_soak.py $(BUILD) $(SOAK_FLAGS)

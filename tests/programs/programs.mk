# The real programs of `make test-gpu`, and the soak.
TIMED_PROGRAMS := $(addprefix $(BUILD)/tests/,indirect_access host_waits)
RUNTIME_PROGRAMS := $(TIMED_PROGRAMS) $(addprefix $(BUILD)/tests/,llama_shaped device_variable \
	graph_kinds)
CUBLAS_PROGRAMS := $(addprefix $(BUILD)/tests/cublas_batches_,linked dlsym)
EXTENSION := $(BUILD)/tests/libcallback_extension.so
SOAK := $(BUILD)/tests/soak $(BUILD)/tests/soak_kernels.fatbin

PROGRAM_HEADERS := $(wildcard tests/programs/cuda/*.cuh tests/programs/cuda/*.hpp scripts/cuda/*.hpp)
COMPILE_PROGRAM = mkdir -p $(@D) && $(NVCC) -std=c++20 -O2 -I. -Werror all-warnings \
	-Wno-deprecated-gpu-targets --threads 0 $(GENCODE) -cudart static $< -o $@

$(RUNTIME_PROGRAMS): $(BUILD)/tests/%: tests/programs/cuda/%.cu $(PROGRAM_HEADERS) | $(SIM)
	$(COMPILE_PROGRAM) -L$(BUILD)/sim -l:libcuda.so.1

$(BUILD)/tests/cublas_batches_linked: CUBLAS_FLAGS = -lcublas -lcublasLt
$(BUILD)/tests/cublas_batches_dlsym: CUBLAS_FLAGS = -DBY_DLSYM -ldl
$(CUBLAS_PROGRAMS): tests/programs/cuda/cublas_batches.cu $(PROGRAM_HEADERS)
	$(COMPILE_PROGRAM) $(CUBLAS_FLAGS) -Xlinker -rpath=$(CUDA_HOME)/lib64

$(EXTENSION): tests/programs/cuda/callback_extension.cu $(PROGRAM_HEADERS)
	$(COMPILE_PROGRAM) -shared -Xcompiler -fPIC

$(BUILD)/tests/soak: $(call objects,tests/programs/soak/*.cpp) | $(SIM)
	$(LINK_TO_DRIVER)

$(BUILD)/tests/soak_kernels.fatbin: $(FATBINS)/tests/programs/soak/kernels.fatbin
	install -D -m 644 $< $@

gpu-tests: $(RUNTIME_PROGRAMS) $(CUBLAS_PROGRAMS) $(EXTENSION) $(SOAK)
bench-programs: $(TIMED_PROGRAMS) $(EXTENSION)

# For SOAK_FLAGS, see tests/programs/run_soak.py --help.
.PHONY: soak
soak: $(BUILD)/libspillway.so $(SOAK)
	$(PYTHON) tests/programs/run_soak.py $(BUILD) $(SOAK_FLAGS)

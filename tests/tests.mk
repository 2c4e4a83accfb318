CATCH_MAIN ?= $(BUILD)/obj/tests/catch_main.o
CATCH_LIBS := $(shell pkg-config --libs catch2 2>/dev/null)
UNIT_TESTS := $(BUILD)/obj/tests/unit.o
UNIT_SOURCES := $(call sources_in,tests/unit)

# These start no thread, so ThreadSanitizer has nothing to find in them.
SINGLE_THREADED := $(foreach name,cli code_image host_memory live_figures log_reading \
	link_floor message_socket pager policy recorded_traces refusal_notice replay report_reach report_time settings shares \
	adapters pointer_tables span_map stall_timeout tensor_bounds_guesser units visible_devices windows,%/$(name)_test.cpp)

# It compiles about as fast as -O0 and runs faster. Under the sanitizers, -O1 compiles far slower.
# GCC saves another fifth if it collects no garbage until it holds 1 GB.
TEST_CXXFLAGS := -Og -g1 --param=ggc-min-heapsize=1000000

# These compile faster. An exception inside a CHECK still fails the case, but its text is not shown.
$(UNIT_TESTS): DEFINES += -DCATCH_CONFIG_FAST_COMPILE
$(UNIT_TESTS): CXXFLAGS = $(TEST_CXXFLAGS) -g0 -fno-sanitize-address-use-after-scope
$(CATCH_MAIN): CXXFLAGS = $(TEST_CXXFLAGS) -O0 -g0
$(CATCH_MAIN): SANITIZE_FLAGS =
$(UNIT_TESTS): $(UNIT_SOURCES) | $(READY)
	$(COMPILE_TOGETHER)

$(BUILD)/tests/unit: $(UNIT_TESTS) $(CATCH_MAIN) $(SUPPORT_OBJECTS) $(POLICY_OBJECTS) \
		$(PAGER_OBJECTS) $(COMMAND_OBJECTS) \
		$(call objects,$(addprefix interpose/adapters/,cublas_lt.cpp operands.cpp))
	@mkdir -p $(@D)
	$(LINK) $^ -o $@ $(CATCH_LIBS) $(FMT_LIBS) -ldl

SIM := $(BUILD)/sim/libcuda.so.1
OLD_SIM := $(BUILD)/sim/old/libcuda.so.1
VERSIONED_SIM := $(BUILD)/sim/versioned/libcuda.so.1
SIM_NVML := $(BUILD)/sim/libnvidia-ml.so.1
SIM_SOURCES := $(filter-out tests/sim/gpu/% tests/sim/nvml/%,$(call sources_in,tests/sim))
SIM_DRIVER := $(BUILD)/obj/tests/sim.o
SIM_GPU := $(call objects,tests/sim/gpu/*.cpp)
SIM_OBJECTS := $(SIM_DRIVER) $(SIM_GPU)

$(BUILD)/obj/tests/sim.o: CXXFLAGS = $(TEST_CXXFLAGS)
$(BUILD)/obj/tests/sim.o: $(SIM_SOURCES) | $(READY)
	$(COMPILE_TOGETHER)

$(BUILD)/obj/tests/sim/gpu/%.o: SANITIZE_FLAGS =
$(BUILD)/obj/tests/sim/gpu/%.o: CXXFLAGS = -O3 -g1 -march=native -fno-tree-loop-distribute-patterns

$(BUILD)/obj/tests/nvml.o: CXXFLAGS = -O0 -g1
$(BUILD)/obj/tests/nvml.o: $(addprefix tests/sim/,nvml/nvml.cpp core/card.cpp core/identity.cpp core/options.cpp) \
		| $(READY)
	$(COMPILE_TOGETHER)

$(SIM_NVML): $(BUILD)/obj/tests/nvml.o
	@mkdir -p $(@D)
	$(LINK) -shared $< -o $@ -Wl,-soname,$(@F),-Bsymbolic,-z,defs,-z,nodelete -ldl

$(SIM): | $(SIM_NVML)
$(OLD_SIM): tests/sim/old_driver.map
$(VERSIONED_SIM): private LDFLAGS += -Wl,--default-symver
$(SIM) $(OLD_SIM) $(VERSIONED_SIM): $(SIM_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -shared $(SIM_OBJECTS) -o $@ -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,defs,-z,nodelete \
		$(addprefix -Xlinker --version-script=,$(filter %.map,$^))

# Programs find the driver by its soname, so the same files run on the simulator and on a GPU.
LINK_TO_DRIVER = mkdir -p $(@D) && $(LINK) $(filter %.o,$^) -o $@ -L$(BUILD)/sim -l:libcuda.so.1

# The sanitizers are there for the library and the simulator, so every build links one copy of this.
DRIVER_TESTS ?= $(BUILD)/obj/tests/driver.o
DRIVER_SOURCES := $(filter-out tests/driver/preload/%,$(call sources_in,tests/driver))
$(DRIVER_TESTS): SANITIZE_FLAGS =
$(DRIVER_TESTS): DEFINES += -DCATCH_CONFIG_FAST_COMPILE
$(DRIVER_TESTS): CXXFLAGS = $(TEST_CXXFLAGS) -O1 -g0 -ftree-vectorize -fvect-cost-model=cheap
$(DRIVER_TESTS): $(DRIVER_SOURCES) | $(READY)
	$(COMPILE_TOGETHER)

$(BUILD)/tests/driver: $(DRIVER_TESTS) $(CATCH_MAIN) $(BUILD)/obj/support/base/file.o \
		| $(SIM) $(BUILD)/tests/test_kernels.fatbin $(BUILD)/tests/library_kernels.fatbin
	$(LINK_TO_DRIVER) $(CATCH_LIBS) $(FMT_LIBS) -ldl

$(BUILD)/tests/test_kernels.fatbin: $(FATBINS)/tests/driver/kernels.fatbin
$(BUILD)/tests/library_kernels.fatbin: $(FATBINS)/kernels/kernels.fatbin
$(BUILD)/demo/kernels.fatbin: $(FATBINS)/scripts/demo/kernels.fatbin
$(addprefix $(BUILD)/,tests/test_kernels.fatbin tests/library_kernels.fatbin demo/kernels.fatbin):
	install -D -m 644 $< $@

# Stand-ins for the libraries that the adapters know. Each cuBLAS has the real one's symbol version.
LINK_STAND_IN = mkdir -p $(@D) && $(CXX) -std=c++20 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -I. \
	-shared $(filter-out %.hpp %.fatbin,$^) -o $@ -Wl,-soname,$(@F),--default-symver,-rpath,'$$ORIGIN'
$(BUILD)/tests/libcublasLt.so.%: $(addprefix tests/loading/,cublas_lt.cpp cublas_stand_in.hpp)
	$(LINK_STAND_IN) -DMAJOR=$*
$(BUILD)/tests/libcublas.so.%: tests/loading/cublas.cpp $(BUILD)/tests/libcublasLt.so.%
	$(LINK_STAND_IN)
$(BUILD)/tests/libclient%.so: tests/loading/cublas_client.cpp $(BUILD)/tests/libcublas.so.% \
		$(BUILD)/tests/libcublasLt.so.%
	$(LINK_STAND_IN)
$(BUILD)/tests/libcode_holder.so: tests/loading/code_holder.cpp $(FATBINS)/tests/driver/kernels.fatbin
	$(LINK_STAND_IN) -Wa,-I$(FATBINS)
$(BUILD)/tests/xla_cuda_plugin.so: tests/loading/pjrt_plugin.cpp interpose/adapters/pjrt_abi.hpp
	$(LINK_STAND_IN)
$(BUILD)/tests/libc10_cuda.so: $(BUILD)/tests/libc10.so
$(patsubst %,$(BUILD)/tests/lib%.so,c10 c10_cuda ggml-base): $(BUILD)/tests/lib%.so: tests/loading/frameworks.cpp
	$(filter-out -Wl%,$(LINK_STAND_IN)) -DLIBRARY_$(subst -,_,$*) -Wl,-soname,$(@F),-rpath,'$$ORIGIN'
$(BUILD)/tests/driver: | $(BUILD)/tests/xla_cuda_plugin.so \
	$(patsubst %,$(BUILD)/tests/lib%.so,client11 client12 client13 code_holder c10_cuda ggml-base)

$(BUILD)/tests/libchain%.so: tests/loading/chain.cpp
	@mkdir -p $(@D)
	$(COMPILE) -DLINK=$* -shared $< -o $@ -Wl,-soname,$(@F) -ldl

$(BUILD)/tests/libsmall_%.so: tests/driver/preload/small_%.cpp
	@mkdir -p $(@D)
	$(COMPILE) -shared $< -o $@ -ldl

$(patsubst %,$(BUILD)/tests/lib%.so,heap_counter late_threads signal_at_write): $(BUILD)/tests/lib%.so: tests/driver/preload/%.cpp
	@mkdir -p $(@D)
	$(COMPILE) -shared $< -o $@

$(BUILD)/tests/libnetwork_card.so: tests/driver/preload/network_card.cpp
	@mkdir -p $(@D)
	$(COMPILE) -DVERBS -shared $< -o $(@D)/libverbs.so -Wl,-soname,libverbs.so,--default-symver
	$(COMPILE) -shared $< -o $@ -Wl,-rpath,'$$ORIGIN' -L$(@D) -lverbs

$(BUILD)/tests/libfailing_driver.so: $(addprefix tests/driver/preload/failing_driver,.cpp .map)
	@mkdir -p $(@D)
	$(COMPILE) -shared $< -o $@ -Wl,-Bsymbolic,--version-script=$(word 2,$^) -ldl

$(BUILD)/tests/dlsym_probe: tests/loading/dlsym_probe.cpp $(foreach n,1 2 3 4,$(BUILD)/tests/libchain$(n).so)
	$(COMPILE) $< -o $@ -Wl,--no-as-needed,-rpath,'$$ORIGIN' -L$(@D) -lchain1 -lchain2 -ldl

$(BUILD)/obj/tests/inspected/subject.o: CXXFLAGS = -O2 -g
$(BUILD)/tests/subject: $(BUILD)/obj/tests/inspected/subject.o | $(SIM) $(BUILD)/demo/kernels.fatbin
	$(LINK_TO_DRIVER)

$(BUILD)/tests/libprofiler.so: tests/inspected/profiler.cpp
	@mkdir -p $(@D)
	$(COMPILE) -shared $< -o $@

$(BUILD)/tests/runtime_%: tests/driver/runtime_program.cu
	@mkdir -p $(@D)
	$(NVCC) -O2 -Wno-deprecated-gpu-targets --threads 0 $(GENCODE) -cudart $* $< -o $@

$(BUILD)/demo/demo: $(BUILD)/obj/scripts/demo/demo.o | $(SIM) $(BUILD)/demo/kernels.fatbin
	$(LINK_TO_DRIVER)

bench-programs: $(addprefix $(BUILD)/,demo/codec_rate demo/mover_rate tests/library_kernels.fatbin)
$(BUILD)/demo/codec_rate: $(BUILD)/obj/scripts/codec/codec_rate.o | $(SIM)
	$(LINK_TO_DRIVER)

$(BUILD)/demo/mover_rate: $(BUILD)/obj/scripts/mover/mover_rate.o | $(SIM)
	$(LINK_TO_DRIVER)

.PHONY: test test-gpu test-gpu-quick release-check demo
.PHONY: sim-tests gpu-tests sanitized-tests plain-tests asan-tests tsan-tests
sanitized-tests: $(BUILD)/libspillway.so $(OLD_SIM) $(BUILD)/tests/unit $(BUILD)/tests/driver
TEST_AIDS := $(addprefix $(BUILD)/tests/,dlsym_probe libsmall_machine.so libfailing_driver.so \
	libsmall_disk.so libnetwork_card.so libsignal_at_write.so liblate_threads.so)
sim-tests: $(VERSIONED_SIM) $(BUILD)/tests/libheap_counter.so
sim-tests: all sanitized-tests $(TEST_AIDS) $(BUILD)/tests/subject $(BUILD)/tests/libprofiler.so
gpu-tests: $(BUILD)/libspillway.so $(BUILD)/spillway $(TEST_AIDS) $(addprefix $(BUILD)/tests/,driver runtime_static runtime_shared)

# Uses every core, unless the caller chose a number of jobs.
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

PHASE := scripts/phase.sh

# `make test` has three builds of its own. They compile quickly, for one GPU architecture, so none
# of them may share a folder with the products.
PLAIN := $(BUILD)/plain
in_plain = $(patsubst $(BUILD)/%,$(PLAIN)/%,$(1))
make_test_build = $(HUGE_HEAP) CXXFLAGS='$(TEST_CXXFLAGS)' \
	$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/$(1) ARCHITECTURES=90
make_sanitized = $(call make_test_build,$(1)) SANITIZE=$(2) sanitized-tests \
	$(foreach shared,FATBINS CATCH_MAIN DRIVER_TESTS SIM_GPU $(3),$(shared)='$(call in_plain,$($(shared)))')
ASAN_AND_UBSAN := address,undefined

# Its unit tests are those that the sanitized builds leave out.
plain-tests:
	+@$(call make_test_build,plain) UNIT_SOURCES='$(shell grep -lF '[plain]' $(UNIT_SOURCES))' sim-tests

# Like a real driver, the simulator is not instrumented here.
asan-tests: plain-tests
	+@$(call make_sanitized,asan,$(ASAN_AND_UBSAN),SIM_DRIVER)

# The commands have one thread, so ThreadSanitizer's build takes them as they are.
tsan-tests: plain-tests
	+@$(call make_sanitized,tsan,thread,COMMAND_OBJECTS) \
		UNIT_SOURCES='$(filter-out $(SINGLE_THREADED),$(UNIT_SOURCES))'

RUN_TESTS = CUDA_HOME=$(CUDA_HOME) PYTHON='$(PYTHON)' tests/run.sh

test: packages
	@$(PHASE) 'plain build' $(MAKE) $(SUBMAKE_FLAGS) --silent plain-tests
	@$(PHASE) 'sanitized builds' $(MAKE) $(SUBMAKE_FLAGS) --silent asan-tests tsan-tests
	@$(RUN_TESTS) sim $(PLAIN) $(BUILD)/asan $(BUILD)/tsan

# What `make test` leaves out: the products themselves in every case and mode, the packages, a
# browser, Prometheus, and ThreadSanitizer on every sanitized case.
release-check:
	@NVCC='$(NVCC)' scripts/setup.sh --release
	@$(PHASE) 'build' $(MAKE) $(SUBMAKE_FLAGS) --silent sim-tests
	@$(PHASE) 'packages' $(MAKE) $(SUBMAKE_FLAGS) test-install
	@$(PHASE) 'ThreadSanitizer build' $(MAKE) $(SUBMAKE_FLAGS) --silent tsan-tests
	@RELEASE_CHECK=1 $(RUN_TESTS) sim $(BUILD) $(BUILD)/tsan

test-gpu test-gpu-quick: packages
	@$(PHASE) 'build' $(MAKE) $(SUBMAKE_FLAGS) --silent gpu-tests
	@$(RUN_TESTS) $(if $(filter %-quick,$@),--quick) gpu $(BUILD)

demo: packages
	$(MAKE) $(SUBMAKE_FLAGS) --silent all $(BUILD)/demo/demo
	@scripts/demo/run.sh $(BUILD)

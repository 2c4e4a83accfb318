# BUILD names the output folder. SANITIZE is empty, `address,undefined` or `thread`.
BUILD ?= build
SANITIZE ?=
NVCC ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc),nvcc)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
VERSION := 0.2.0

CXXFLAGS ?= -O2 -g1
# ASan's checks compile faster as calls than inline. UBSan's checks of every pointer are slow to
# compile, and ASan or a crash shows most of what they would.
SANITIZE_FLAGS = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	$(addprefix -fno-sanitize=,null alignment vptr object-size pointer-overflow) \
	--param=asan-instrumentation-with-call-threshold=0)
INCLUDES = -I. $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_HOME)/include))
# The products need no libfmt. Sanitized builds link it, which saves instrumenting it in every unit.
DEFINES = -DSPILLWAY_VERSION='"$(VERSION)"' $(if $(SANITIZE),-DSPILLWAY_CHECKED,-DFMT_HEADER_ONLY)
FMT_LIBS := $(if $(SANITIZE),-lfmt)
COMPILE = $(CXX) -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Werror -fPIC -fvisibility=hidden -pthread \
	-ffunction-sections -fdata-sections $(INCLUDES) $(DEFINES) $(CXXFLAGS) $(SANITIZE_FLAGS)
LINK = $(CXX) -pthread $(SANITIZE_FLAGS) $(LDFLAGS)
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(wildcard $(1))))

# Machine code for every architecture of the toolkit, and PTX for cards newer than it.
ARCHITECTURES ?= $(shell $(NVCC) --list-gpu-arch | sed 's/compute_//' | sort -n)
GENCODE = $(foreach a,$(ARCHITECTURES),-gencode arch=compute_$(a),code=sm_$(a)) \
	-gencode arch=compute_$(lastword $(ARCHITECTURES)),code=compute_$(lastword $(ARCHITECTURES))

# Each of these folders is one unit. A file whose private names clash with a neighbour's, that needs
# flags of its own or that the tests do not link is listed to go alone.
UNIT_FOLDERS := support policy pager interpose
COMPILED_ALONE := interpose/dlsym.cpp support/settings/settings_table.cpp
sources_in = $(wildcard $(1:%=%/*.cpp) $(1:%=%/*/*.cpp))
LAUNCH_SOURCES := $(call sources_in,$(addprefix tools/,base run replay))
INSPECT_SOURCES := $(filter-out $(LAUNCH_SOURCES) tools/http/% tools/reference/%,$(wildcard tools/*/*.cpp))
together = $(BUILD)/obj/together/$(1).o $(call objects,$(filter $(1)/%,$(COMPILED_ALONE)) $(2))
SUPPORT_OBJECTS := $(call together,support)
POLICY_OBJECTS := $(call together,policy)
PAGER_OBJECTS := $(call together,pager,kernels/*.S)
INTERPOSE_OBJECTS := $(call together,interpose,interpose/*.S)
COMMAND_OBJECTS := $(BUILD)/obj/tools/launch.o $(BUILD)/obj/tools/inspect.o
TOOL_OBJECTS := $(COMMAND_OBJECTS) $(BUILD)/obj/tools/main.o $(BUILD)/obj/tools/reference.o

# Compilers and clang-tidy run a little faster with their heap on huge pages.
HUGE_HEAP := GLIBC_TUNABLES=glibc.malloc.hugetlb=1

# What `make install` and the packages hold.
PRODUCTS := $(addprefix $(BUILD)/,libspillway.so spillway libspillway-http.so)

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(PRODUCTS) $(BUILD)/sim/libcuda.so.1

clean:
	rm -rf $(BUILD)

# Nothing is compiled before this has named what the machine lacks, and the command that installs it.
READY := $(BUILD)/obj/ready
$(READY):
	@CXX='$(CXX) $(CXXFLAGS)' NVCC='$(NVCC)' scripts/setup.sh --check
	@mkdir -p $(@D) && touch $@

$(BUILD)/obj/%.o: %.cpp | $(READY)
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c $< -o $@

# Compiles the sources as one unit, which parses the headers once.
COMPILE_TOGETHER = mkdir -p $(@D) && printf '\#include "%s"\n' $(wildcard $(filter %.cpp,$^)) >$(@:.o=.cc) && \
	$(COMPILE) -MMD -MP -c $(@:.o=.cc) -o $@

$(BUILD)/obj/tools/launch.o: $(LAUNCH_SOURCES)
$(BUILD)/obj/tools/inspect.o: $(INSPECT_SOURCES)
$(foreach folder,$(UNIT_FOLDERS),$(eval \
	$(BUILD)/obj/together/$(folder).o: $(filter-out $(COMPILED_ALONE),$(call sources_in,$(folder)))))
$(COMMAND_OBJECTS) $(UNIT_FOLDERS:%=$(BUILD)/obj/together/%.o): | $(READY)
	$(COMPILE_TOGETHER) -Wno-subobject-linkage

$(BUILD)/obj/tools/reference.o: $(wildcard tools/reference/*.cpp) | $(READY)
	$(COMPILE_TOGETHER)

$(BUILD)/obj/%.o: %.S | $(READY)
	@mkdir -p $(@D)
	$(CXX) -I. -Wa,-I$(FATBINS) -c $< -o $@

# GPU code is the same under every sanitizer, so those builds can share one folder of it.
FATBINS ?= $(BUILD)/fatbin
$(FATBINS)/%.fatbin: %.cu | $(READY)
	@mkdir -p $(@D)
	$(NVCC) -std=c++20 -O3 -I. -Werror all-warnings -Wno-deprecated-gpu-targets --threads 0 \
		$(GENCODE) -MMD -MP -MF $@.d -fatbin $< -o $@

$(BUILD)/obj/kernels/image.o: $(FATBINS)/kernels/kernels.fatbin

# Sanitizers call dlsym before they are ready to run instrumented code.
$(BUILD)/obj/interpose/dlsym.o: SANITIZE_FLAGS =

# The C++ runtime is linked in and hidden, so it cannot clash with the program's. The rename
# leaves a running program its old file.
$(BUILD)/libspillway.so: $(INTERPOSE_OBJECTS) $(PAGER_OBJECTS) $(POLICY_OBJECTS) \
		$(SUPPORT_OBJECTS) interpose/exports.map
	$(LINK) -shared $(filter %.o,$^) -o $@.new $(if $(SANITIZE),,-static-libstdc++ -static-libgcc) \
		-Wl,--version-script=interpose/exports.map,--exclude-libs,ALL,--gc-sections,-Bsymbolic,-z,defs,-z,nodelete \
		-Wl,-soname,libspillway.so $(FMT_LIBS) -ldl
	mv $@.new $@

$(BUILD)/spillway: $(TOOL_OBJECTS) $(PAGER_OBJECTS) $(POLICY_OBJECTS) $(SUPPORT_OBJECTS)
	$(LINK) $^ -o $@ -Wl,--gc-sections $(FMT_LIBS) -ldl

# Apart from the command, since a system's cpp-httplib brings OpenSSL and more with it.
HTTPLIB_FLAGS = $(shell pkg-config --cflags cpp-httplib)
HTTPLIB_LIBS = $(shell pkg-config --libs cpp-httplib)
$(BUILD)/obj/tools/http/%.o: DEFINES += $(HTTPLIB_FLAGS)
$(BUILD)/libspillway-http.so: $(call objects,tools/http/*.cpp)
	$(LINK) -shared $^ -o $@ -Wl,-z,defs $(HTTPLIB_LIBS)

-include tests/tests.mk
-include tests/programs/programs.mk
-include scripts/scripts.mk
-include scripts/package/package.mk
-include $(shell find $(BUILD)/obj $(FATBINS) -name '*.d' 2>/dev/null)

CATCH_MAIN ?= $(BUILD)/obj/tests/catch_main.o
CATCH_LIBS := $(shell pkg-config --libs catch2 2>/dev/null)
UNIT_OBJECTS := $(call objects,tests/unit/*.cpp)

$(UNIT_OBJECTS) $(CATCH_MAIN): CXXFLAGS = -O0 -g1
$(CATCH_MAIN): SANITIZE_FLAGS =

$(BUILD)/tests/unit: $(UNIT_OBJECTS) $(CATCH_MAIN) $(SUPPORT_OBJECTS) $(POLICY_OBJECTS) \
		$(PAGER_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) $^ -o $@ $(CATCH_LIBS) -ldl

# Compiles the sources as one unit, which parses the headers once.
COMPILE_TOGETHER = mkdir -p $(@D) && printf '\#include "%s"\n' $(wildcard $(filter %.cpp,$^)) >$(@:.o=.cc) && \
	$(COMPILE) -MMD -MP -c $(@:.o=.cc) -o $@

SIM := $(BUILD)/sim/libcuda.so.1
OLD_SIM := $(BUILD)/sim/old/libcuda.so.1
SIM_OBJECTS := $(BUILD)/obj/tests/sim.o $(call objects,tests/sim/gpu/*.cpp)

$(BUILD)/obj/tests/sim.o: CXXFLAGS = -O0 -g1
$(BUILD)/obj/tests/sim.o: $(wildcard tests/sim/*.cpp)
	$(COMPILE_TOGETHER)

$(BUILD)/obj/tests/sim/gpu/%.o: SANITIZE_FLAGS =
$(BUILD)/obj/tests/sim/gpu/%.o: CXXFLAGS = -O3 -g1 -fno-tree-loop-distribute-patterns

$(OLD_SIM): tests/sim/old_driver.map
$(SIM) $(OLD_SIM): $(SIM_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -shared $(SIM_OBJECTS) -o $@ -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,defs,-z,nodelete \
		$(addprefix -Xlinker --version-script=,$(filter %.map,$^))

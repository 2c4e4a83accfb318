CATCH_MAIN ?= $(BUILD)/obj/tests/catch_main.o
CATCH_LIBS := $(shell pkg-config --libs catch2 2>/dev/null)
UNIT_OBJECTS := $(call objects,tests/unit/*.cpp)

$(UNIT_OBJECTS) $(CATCH_MAIN): CXXFLAGS = -O0 -g1
$(CATCH_MAIN): SANITIZE_FLAGS =

$(BUILD)/tests/unit: $(UNIT_OBJECTS) $(CATCH_MAIN) $(SUPPORT_OBJECTS) $(POLICY_OBJECTS) \
		$(PAGER_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) $^ -o $@ $(CATCH_LIBS) -ldl

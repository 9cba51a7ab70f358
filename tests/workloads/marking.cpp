// Marks in the ways that hiTraceMeter's C++ users do.
#include <stdexcept>
#include <string>

#include "hitrace_meter.h"

static int evaluations;

static std::string counted_name()
{
    evaluations++;
    return "never";
}

static void throw_from_scope()
{
    HITRACE_METER(HITRACE_TAG_APP);
    throw std::runtime_error("unwind");
}

int main()
{
    const std::string name = "string";
    HITRACE_METER_NAME(HITRACE_TAG_APP, name + " scope");
    {
        HITRACE_METER_FMT(HITRACE_TAG_APP, "no arguments"); HITRACE_METER_FMT(HITRACE_TAG_APP, "%s %d", "same line", 2);
        HITRACE_METER_NAME(HITRACE_TAG_NEVER, counted_name());
    }
    try {
        throw_from_scope();
    } catch (const std::runtime_error &) {
        CountTrace(HITRACE_TAG_APP, name, evaluations);
    }
    StartTrace(HITRACE_TAG_APP, "with limit", -1);
    StartAsyncTrace(HITRACE_TAG_APP, name, 7);
    FinishAsyncTraceArgs(HITRACE_TAG_APP, 7, "str%s", "ing");
    FinishTrace(HITRACE_TAG_APP);
}

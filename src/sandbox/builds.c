#include "sandbox/builds.h"

void fleet_end_builds(struct fleet *fleet)
{
}

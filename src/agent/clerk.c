#include "agent/clerk.h"

int clerk_main(void)
{
	return 125;
}

#include "confine/filter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "base/linux.h"
#include "filters.generated.h"

#define PROGRAM(code)                                                                              \
	{                                                                                          \
		ARRAY_LEN(code), (struct sock_filter *)(code)                                      \
	}

int filter_load(enum filter filter)
{
	static const struct sock_fprog programs[] = {
		[FILTER_PLAIN] = PROGRAM(filter_plain),
		[FILTER_JOINING] = PROGRAM(filter_joining),
		[FILTER_JOINING_SETID] = PROGRAM(filter_joining_setid),
		[FILTER_SEAL] = PROGRAM(filter_seal),
		[FILTER_RUNSC] = PROGRAM(filter_runsc),
		[FILTER_RUNSC_SETID] = PROGRAM(filter_runsc_setid),
		[FILTER_NO_LEASES] = PROGRAM(filter_no_leases),
	};

	if (filter == FILTER_NONE)
		return 0;
	return SYS(seccomp, SECCOMP_SET_MODE_FILTER, 0, &programs[filter]);
}

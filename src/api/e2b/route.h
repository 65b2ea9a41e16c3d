/* What leads to a handler. Each area of the API has a table, which ends with a zeroed row. */
#pragma once

#include "api/e2b/job.h"

enum plane {
	CONTROL = 1,
	ENVD = 2,
	INTERPRETER = 4,
};

enum route_flag {
	ROUTE_OPEN = 1 << 0, /* it needs no key and no token */
};

struct route {
	unsigned planes;
	const char *method, *pattern; /* a part "*" is a sandbox's id, and "?" any other */
	job_handler *handle;
	enum dialect dialect;
	size_t json_max; /* 0 if the body is not JSON, and so the handler's own business */
	unsigned flags;
};

extern const struct route e2b_sandbox_routes[], e2b_network_routes[], e2b_secret_routes[],
	e2b_process_routes[], e2b_file_routes[], e2b_interpreter_routes[];

/* envd's filesystem.Filesystem. */
#include "api/e2b/handlers.h"

const struct route e2b_filesystem_routes[] = {
	{ 0 },
};

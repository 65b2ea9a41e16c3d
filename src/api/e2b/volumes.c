/* The control plane's /volumes, and /volumecontent. */
#include "api/e2b/handlers.h"

const struct route e2b_volume_routes[] = {
	{ 0 },
};

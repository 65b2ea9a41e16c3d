/* Prints every route of the API, for the tests that must cover them all. */
#include <stdio.h>

#include "api/e2b/route.h"

int main(void)
{
	static const char *const planes[] = { "control", "envd", "interpreter" };
	struct route_cursor cursor = { 0 };

	for (const struct route *route; (route = routes_next(&cursor));)
		for (size_t i = 0; i < ARRAY_LEN(planes); i++)
			if (route->planes & 1U << i)
				printf("%s %s %s %s %s\n", planes[i], route->method, route->pattern,
				       route->dialect == DIALECT_RPC_STREAM ? "stream" : "plain",
				       route->guard                         ? "guard"
				       : route->flags & ROUTE_OPEN          ? "open"
				       : route->flags & ROUTE_TRAFFIC_TOKEN ? "traffic"
				                                            : "usual");
	return 0;
}

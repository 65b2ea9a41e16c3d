/* An image's name in a registry: [HOST[:PORT]/]REPOSITORY[:TAG][@DIGEST]. */
#pragma once

#include "base/error.h"
#include "base/sha256.h"

#define DOCKER_HUB "docker.io"

struct reference {
	char *host, *repository;
	char *tag; /* NULL if there is only a digest */
	struct sha256_text digest;
};

/* Fills in Docker Hub, its "library/" and "latest", as Docker does. */
int reference_parse(const char *text, struct reference *out, struct error *err);
void reference_done(struct reference *reference);
#define AUTO_REFERENCE CLEANUP(reference_done)

/* HOST[:PORT], with nothing in it that means something to a URL or a shell but brackets. */
bool reference_host_is_valid(const char *host);
/* One of the names under which Docker Hub goes. */
bool reference_is_docker_hub(struct span host);

/* What `docker login` has saved for a registry. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct credentials {
	char *basic;         /* USER:PASSWORD in base64, or NULL */
	char *refresh_token; /* for the token service, in place of that, or NULL */
	char *origin;        /* the file that was consulted, for messages */
};

/* Finding none is no failure. */
int credentials_find(const char *host, struct credentials *out, struct error *err);
/* From USER:PASSWORD, or with NULL none at all. */
void credentials_from_client(const char *login, struct credentials *out);
void credentials_done(struct credentials *credentials);

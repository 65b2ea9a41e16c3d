/* AWS Signature Version 4. A guest signs with placeholders, and the gateway signs again. */
#pragma once

#include "gateway/outgoing.h"

/* Borrows from the header. */
struct sigv4_authorization {
	struct span key_id;
	struct span scope; /* DATE/REGION/SERVICE/aws4_request */
	struct span signed_headers;
};

bool sigv4_parse(struct span header, struct sigv4_authorization *out);
/* Unless the request says what its body's hash is, the whole body is needed to sign it. */
bool sigv4_needs_body(struct outgoing *request);
/* Replaces the Authorization header. Nothing that it covers may change afterwards. */
int sigv4_sign(struct outgoing *request, struct span body, const char *key_id,
               const char *secret_key, struct error *err);

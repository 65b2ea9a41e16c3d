/*
 * A signature is a hash of "PATH:OPERATION:USER:TOKEN", with ":EXPIRY" if there is one. The URL
 * does not say whose token, so every sandbox's is tried, which costs one or two blocks of SHA-256
 * each. Anyone can ask for that, so searches that fail may take only a share of the server's time.
 */
#include "api/e2b/signature.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/tenants.h"

#define VERSION_PREFIX "v1_"
#define ENCODED_LEN 43
/* It is hashed once for each sandbox, so zeros in front must not make it long. */
#define EXPIRY_LEN_MAX 20
/* Failed searches may take a tenth of the time, and this much at a stretch. */
#define SHARE 10
#define BURST_US UINT64_C(50000)

struct claim {
	struct buf digest;
	char *path, *user, *expiry; /* each may be NULL */
	EVP_MD_CTX *start, *whole;  /* the first has hashed all that precedes the token */
};

/* When the time that failed searches have taken will have been earned. */
static uint64_t earned_at_us;

static void claim_done(struct claim *claim)
{
	buf_done(&claim->digest);
	free(claim->path);
	free(claim->user);
	free(claim->expiry);
	EVP_MD_CTX_free(claim->start);
	EVP_MD_CTX_free(claim->whole);
}

static bool decode_signature(const char *signature, struct buf *out)
{
	struct span text = span_of(signature);

	if (!span_take_prefix(&text, VERSION_PREFIX) || text.len != ENCODED_LEN)
		return false;
	AUTO_FREE char *padded = xformat("%s=", text.data);
	return text_decode_base64(out, span_of(padded)) && buf_len(out) == SHA256_DIGEST_LENGTH;
}

/* Returns what is wrong with it, or NULL. The SDKs' tests know the words for expiry. */
static const char *read_claim(const struct http_request *request, struct claim *claim)
{
	AUTO_FREE char *signature = NULL;
	uint64_t expiry_s = UINT64_MAX;

	if (!http_query(request->query, "signature", &signature) ||
	    !http_query(request->query, "path", &claim->path) ||
	    !http_query(request->query, "username", &claim->user) ||
	    !http_query(request->query, "signature_expiration", &claim->expiry))
		return "the signed URL's query is malformed";
	if (!signature)
		return "the sandbox's access token is missing or wrong, and the URL is not signed";
	if (!decode_signature(signature, &claim->digest) ||
	    span_of(claim->expiry).len > EXPIRY_LEN_MAX ||
	    (claim->expiry && !span_to_u64(span_of(claim->expiry), &expiry_s)))
		return "the URL's signature or its expiration is malformed";
	return expiry_s < clock_unix_ms() / 1000 ? "signature is already expired" : NULL;
}

static bool begin_hashing(struct claim *claim, const char *method)
{
	AUTO_FREE char *start =
		xformat("%s:%s:%s:", claim->path ?: "",
	                strcmp(method, "POST") == 0 ? "write" : "read", claim->user ?: "");

	claim->start = EVP_MD_CTX_new();
	claim->whole = EVP_MD_CTX_new();
	return claim->start && claim->whole && EVP_DigestInit(claim->start, EVP_sha256()) &&
	       EVP_DigestUpdate(claim->start, start, strlen(start));
}

static bool is_signed_by(const struct claim *claim, const struct sandbox *sandbox)
{
	const char *token = sandbox_info(sandbox)->token;
	unsigned char digest[SHA256_DIGEST_LENGTH];

	return EVP_MD_CTX_copy_ex(claim->whole, claim->start) &&
	       EVP_DigestUpdate(claim->whole, token, strlen(token)) &&
	       (!claim->expiry ||
	        (EVP_DigestUpdate(claim->whole, ":", 1) &&
	         EVP_DigestUpdate(claim->whole, claim->expiry, strlen(claim->expiry)))) &&
	       EVP_DigestFinal_ex(claim->whole, digest, NULL) &&
	       span_equal_secret((struct span){ (char *)digest, sizeof(digest) },
	                         buf_span(&claim->digest));
}

static struct sandbox *find_signer(const struct claim *claim)
{
	uint64_t began_us = clock_monotonic_us();

	for (struct fleet *fleet = NULL; (fleet = tenants_next_fleet(fleet));)
		for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));)
			if (is_signed_by(claim, sandbox))
				return sandbox;
	/* Being kept off the CPU for long is not the search's doing. */
	earned_at_us = MAX(earned_at_us, began_us) +
	               SHARE * MIN(clock_monotonic_us() - began_us, BURST_US / 10);
	return NULL;
}

bool signature_guard(struct e2b_job *job, struct sandbox *sandbox)
{
	const struct http_request *request = http_request(job->exchange);
	CLEANUP(claim_done) struct claim claim = { 0 };
	const char *flaw = read_claim(request, &claim);

	if (flaw) {
		job_fail(job, 401, "%s", flaw);
	} else if (!sandbox && earned_at_us > clock_monotonic_us() + SHARE * BURST_US) {
		job_fail(job, 429, "the server is getting too many wrong signatures; try again");
	} else if (!begin_hashing(&claim, request->method)) {
		job_fail(job, 500, "cannot compute a signature");
	} else if (sandbox ? !is_signed_by(&claim, sandbox) : !(sandbox = find_signer(&claim))) {
		job_fail(job, 401,
		         "invalid signature: the URL was changed, or its sandbox has ended");
	} else {
		job_aim_at(job, sandbox);
		return true;
	}
	return false;
}

#include "sandbox/uploads.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/text.h"
#include "policy/quantity.h"
#include "sandbox/admission.h"
#include "sandbox/templates.h"

#define UPLOADS_MAX 512 /* of a tenant, with its unused tokens */
#define TOKEN_LIFE_MS (10 * 60 * 1000)
#define KEPT_MS (60 * 60 * 1000)
#define HASH_LEN 64

enum upload_state {
	INVITED,
	ARRIVING,
	HELD,
};

struct upload {
	struct list link;
	struct fleet *fleet; /* NULL if that has closed while this was arriving */
	enum upload_state state;
	char hash[HASH_LEN + 1], token[UPLOAD_TOKEN_SIZE];
	int fd;
	uint64_t bytes;
	struct timer expiry;
};

/* The one that was used longest ago comes first. */
static struct list uploads = LIST_INIT(uploads);

static void drop(struct upload *upload)
{
	list_remove(&upload->link);
	timer_stop(&upload->expiry);
	fd_close(&upload->fd);
	free(upload);
}

static void on_expired(struct timer *timer)
{
	drop(CONTAINER_OF(timer, struct upload, expiry));
}

static void renew(struct upload *upload)
{
	list_remove(&upload->link);
	list_append(&uploads, &upload->link);
	timer_start(&upload->expiry, upload->state == HELD ? KEPT_MS : TOKEN_LIFE_MS, on_expired);
}

static struct upload *find_held(const struct fleet *fleet, const char *hash)
{
	LIST_EACH(link, &uploads) {
		struct upload *upload = CONTAINER_OF(link, struct upload, link);

		if (upload->fleet == fleet && upload->state == HELD &&
		    strcmp(upload->hash, hash) == 0)
			return upload;
	}
	return NULL;
}

static struct upload *find_invited(const char *token)
{
	LIST_EACH(link, &uploads) {
		struct upload *upload = CONTAINER_OF(link, struct upload, link);

		if (upload->state == INVITED &&
		    span_equal_secret(span_of(token), span_of(upload->token)))
			return upload;
	}
	return NULL;
}

/* Drops the oldest until that many more fit, with that many bytes. */
static int make_room(const struct fleet *fleet, size_t count, uint64_t bytes, struct error *err)
{
	uint64_t most = fleet_template_room(fleet).uploads;

	LIST_EACH(link, &uploads) {
		const struct upload *upload = CONTAINER_OF(link, struct upload, link);

		count += upload->fleet == fleet;
		bytes += upload->fleet == fleet ? upload->bytes : 0;
	}
	LIST_EACH(link, &uploads) {
		struct upload *upload = CONTAINER_OF(link, struct upload, link);

		if (upload->fleet != fleet || upload->state == ARRIVING ||
		    (count <= UPLOADS_MAX && (bytes <= most || upload->state == INVITED)))
			continue;
		count--;
		bytes -= upload->bytes;
		drop(upload);
	}
	if (count <= UPLOADS_MAX && bytes <= most)
		return 0;
	return error_set(err, -EAGAIN, "too many uploads are under way; wait for some to end");
}

int upload_find(struct fleet *fleet, const char *hash)
{
	struct upload *upload = find_held(fleet, hash);

	if (!upload)
		return -1;
	renew(upload);
	return upload->fd;
}

int upload_invite(struct fleet *fleet, const char *hash, char token[UPLOAD_TOKEN_SIZE],
                  struct error *err)
{
	int r;

	if (strlen(hash) != HASH_LEN || strspn(hash, ALPHABET_HEX) != HASH_LEN)
		return error_set(err, -EINVAL, "a hash of files is 64 hexadecimal digits");
	if ((r = make_room(fleet, 1, 0, err)) < 0)
		return r;

	struct upload *upload = NEW(struct upload);
	*upload = (struct upload){ .fleet = fleet, .fd = -1 };
	memcpy(upload->hash, hash, HASH_LEN);
	text_random(upload->token, sizeof(upload->token), ALPHABET_HEX);
	memcpy(token, upload->token, sizeof(upload->token));
	renew(upload);
	return 0;
}

struct fleet *upload_fleet_of(const char *token)
{
	const struct upload *upload = find_invited(token);

	return upload ? upload->fleet : NULL;
}

int upload_begin(const char *token, uint64_t bytes, struct upload **out, struct error *err)
{
	struct upload *upload = find_invited(token);
	const struct template_store *store;
	int r;

	if (!upload)
		return error_set(err, -EACCES, "this URL has been used, or has expired");

	uint64_t most = fleet_template_room(upload->fleet).uploads;
	if (bytes > MIN(most, 1024 * GIB))
		return error_set(
			err, -E2BIG,
			"the upload is larger than %s; copy less, or raise `hutch serve --disk` "
			"and "
			"the tenant's --max-template-disk, of which uploads may take a quarter",
			limit_format(LIMIT_DISK, most).text);
	if ((r = admit_on_host(upload->fleet, err)) < 0 ||
	    (r = fleet_templates(upload->fleet, true, &store, err)) < 0 ||
	    (r = make_room(upload->fleet, 0, bytes, err)) < 0)
		return r;

	int fd = fd_open(store->fd, ".", O_TMPFILE | O_WRONLY, 0600);
	if (fd < 0)
		return error_sys(err, fd, "cannot create a file in the state folder");
	timer_stop(&upload->expiry);
	upload->state = ARRIVING;
	upload->bytes = bytes;
	*out = upload;
	return fd;
}

void upload_end(struct upload *upload, int fd, bool is_whole)
{
	struct upload *before = is_whole ? find_held(upload->fleet, upload->hash) : NULL;

	if (before)
		drop(before);
	upload->state = is_whole ? HELD : INVITED;
	upload->fd = fd;
	if (!is_whole) {
		fd_close(&upload->fd);
		upload->bytes = 0;
	}
	if (upload->fleet)
		renew(upload);
	else
		drop(upload);
}

void fleet_drop_uploads(struct fleet *fleet)
{
	LIST_EACH(link, &uploads) {
		struct upload *upload = CONTAINER_OF(link, struct upload, link);

		if (upload->fleet == fleet && upload->state == ARRIVING)
			upload->fleet = NULL;
		else if (upload->fleet == fleet)
			drop(upload);
	}
}

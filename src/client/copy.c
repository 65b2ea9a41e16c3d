/* `hutch cp`. */
#include "client/copy.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/log.h"
#include "client/progress.h"

void copy_complain(struct copy *copy, const char *path, const struct error *err)
{
	progress_hide();
	log_line("%s: %s", path, err->text);
	copy->failures++;
}

void copy_skip(const char *path, const char *what)
{
	progress_hide();
	log_line("left out %s, which is %s", path, what);
}

int copy_stat(const struct copy *copy, const char *path, json_t **entry, struct error *err)
{
	AUTO_JSON json_t *answer = NULL;
	int r = remote_ask(&copy->remote, TO_SANDBOX, "POST", "/filesystem.Filesystem/Stat",
	                   json_pack("{s:o}", "path", json_text(span_of(path))), &answer, err);

	*entry = json_incref(json_object_get(answer, "entry"));
	return r;
}

bool entry_is(const json_t *entry, const char *type)
{
	struct span name = json_span(json_object_get(entry, "type"));

	return span_take_prefix(&name, "FILE_TYPE_") && span_is(name, type);
}

static int on_progress(void *owner, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
	const struct copy *copy = owner;

	progress_count(copy->bytes + (uint64_t)MAX(got, sent), copy->total_bytes);
	return 0;
}

void copy_begin_transfer(struct copy *copy, struct transfer *transfer, const char *method,
                         const char *path)
{
	AUTO_FREE char *file = url_with("/files?path=", path);
	AUTO_FREE char *user = copy->remote.user ? url_with("&username=", copy->remote.user) : NULL;
	AUTO_FREE char *url = xformat("%s%s", file, user ?: "");

	transfer_init(transfer, &copy->remote, TO_SANDBOX, method, url);
	curl_easy_setopt(transfer->easy, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(transfer->easy, CURLOPT_XFERINFOFUNCTION, on_progress);
	curl_easy_setopt(transfer->easy, CURLOPT_XFERINFODATA, copy);
	progress_begin("%s", path);
}

int copy_run_transfer(struct copy *copy, struct transfer *transfer, struct error *err)
{
	curl_off_t len = 0;

	if (transfer_run(transfer, err) < 0)
		return err->code;
	curl_easy_getinfo(transfer->easy,
	                  transfer->take ? CURLINFO_SIZE_DOWNLOAD_T : CURLINFO_SIZE_UPLOAD_T, &len);
	copy->bytes += (uint64_t)len;
	copy->files++;
	return 0;
}

/* The length of the ID in ID:PATH, or 0 for a path on the host. */
static size_t id_length(const char *word)
{
	size_t len = strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789");

	return word[len] == ':' ? len : 0;
}

/* What a source is called inside a folder; "." stands for the folder itself. On the heap. */
static char *name_of(const char *path)
{
	struct span rest = span_of(path), part, last = SPAN(".");

	while (span_take_item(&rest, '/', &part))
		last = part.len > 0 ? part : last;
	return span_dup(span_is(last, "..") || span_is(last, "~") ? SPAN(".") : last);
}

static bool is_folder(const struct copy *copy, const char *path, bool is_inside)
{
	AUTO_JSON json_t *entry = NULL;
	struct error err;
	struct stat st;

	if (!*path || span_ends_with(span_of(path), "/"))
		return true;
	return is_inside ? copy_stat(copy, path, &entry, &err) == 0 && entry_is(entry, "DIRECTORY")
	                 : stat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

static int copy_all(struct copy *copy, char **sources, size_t count, const char *target,
                    bool is_inward, struct error *err)
{
	bool is_into = strcmp(target, "-") != 0 && is_folder(copy, target, is_inward);

	if (count > 1 && !is_into)
		return error_set(err, -ENOTDIR,
		                 "with several sources, %s must be a folder, or end in /", target);
	for (size_t i = 0; i < count; i++) {
		const char *source =
			is_inward ? sources[i] : sources[i] + id_length(sources[i]) + 1;
		AUTO_FREE char *name = name_of(source);
		AUTO_FREE char *path =
			is_into ? xformat("%s%s%s", *target ? target : "~",
		                          span_ends_with(span_of(target), "/") ? "" : "/", name)
				: xstrdup(target);

		if (is_inward && is_into && strcmp(source, "-") == 0)
			return error_set(err, -EISDIR, "name the file that stdin is to become");
		if ((is_inward ? copy_in : copy_out)(copy, *source ? source : "~", path, err) < 0)
			copy_complain(copy, sources[i], err);
	}
	return 0;
}

static int check_words(char **words, size_t count, struct error *err)
{
	size_t len = id_length(words[0]);
	bool fits = !len != !id_length(words[count - 1]);

	for (size_t i = 1; i < count - 1; i++)
		fits &= id_length(words[i]) == len && strncmp(words[i], words[0], len) == 0;
	return fits ? 0
	            : error_set(err, -EINVAL,
	                        "write either the target, or every source, as ID:PATH of one "
	                        "sandbox");
}

int copy_command(char **args, struct error *err)
{
	static const char *user, *is_recursive;
	static const struct own_option options[] = {
		{ "user", "NAME", "Read and write as that user, such as root", &user },
		{ "recursive", "", "Or -r: changes nothing, as folders are always copied whole",
		  &is_recursive },
		JSON_OPTION,
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = {
		0, "hutch cp [FLAGS] PATH... ID:PATH\n       hutch cp [FLAGS] ID:PATH... PATH",
		"Copies files and folders into a sandbox, or out of it. - is stdin or stdout. Of "
		"what\n"
		"comes out, links and devices are left out, and no mode is kept but that of a "
		"program.\n" ID_HELP,
		options
	};
	struct copy copy = { 0 };
	int r = client_parse(&syntax, args, 2, SIZE_MAX, err);

	if (r != 0 || (r = check_words(client.words.items, client.words.count, err)) < 0)
		return r;

	char **words = client.words.items, *target = words[client.words.count - 1];
	bool is_inward = id_length(target) > 0;
	const char *named = is_inward ? target : words[0];
	AUTO_FREE char *prefix = span_dup(span_head(span_of(named), id_length(named)));
	r = sandbox_enter(&copy.remote, prefix, err);
	copy.remote.user = user;
	if (r == 0)
		r = copy_all(&copy, words, client.words.count - 1,
		             is_inward ? target + id_length(target) + 1 : target, is_inward, err);
	progress_end();
	if (r == 0 && client.as_json && strcmp(target, "-") != 0) {
		AUTO_JSON json_t *result =
			json_pack("{s:I, s:I, s:I}", "files", (json_int_t)copy.files, "bytes",
		                  (json_int_t)copy.bytes, "failures", (json_int_t)copy.failures);

		print_json(result);
	}
	client.exit_code = copy.failures ? EXIT_HUTCH_FAILED : 0;
	remote_done(&copy.remote);
	return r;
}

/* hutch-importer: `hutch template import`. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/socket.h"
#include "cli/options.h"
#include "importer/import.h"
#include "layers/importer.h"
#include "policy/quantity.h"

#define DEFAULT_MAX_BYTES (128 * GIB)
#define DEFAULT_MAX_FILES 4000000
/* Far beyond any disk, and small enough to add up without overflow. */
#define BYTES_CEILING (1ULL << 60)
#define FILES_CEILING (1ULL << 40)

static const char help[] =
	"Usage: hutch template import [FLAGS] NAME SOURCE\n\n"
	"Makes a template of an image or a root file system. SOURCE is one of:\n"
	"  python:3.12, ghcr.io/owner/image@sha256:...   an image in a registry\n"
	"  ./image.tar, or - for stdin                   from `docker save`, an OCI archive,\n"
	"                                                or a root; plain, gzip or zstd\n"
	"  ./folder                                      an OCI layout, or a root\n\n"
	"  --platform OS/ARCH[/VARIANT]  Take the image for this platform, not the host's\n"
	"  --image NAME                  Choose among the images of an archive or layout\n"
	"  --isolation LEVEL             The weakest level at which its sandboxes may run\n"
	"  --plain-http                  Reach the registry without TLS\n"
	"  --max-size SIZE               The most that it may unpack to (128G)\n"
	"  --max-files COUNT             The most files that it may have (4000000)\n"
	"  --quiet                       Show no progress\n";

static int take_flag(int flag, struct import_request *request, struct invocation *invocation,
                     struct error *err)
{
	switch (flag) {
	case 'p':
		request->platform = optarg;
		return 0;
	case 'i':
		request->image = optarg;
		return 0;
	case 'l':
		return level_parse_for_template(optarg, &request->level, err);
	case 'H':
		request->plain_http = true;
		return 0;
	case 'q':
		request->is_quiet = true;
		return 0;
	case 'S':
		free(invocation->state);
		invocation->state = xstrdup(optarg);
		return 0;
	case 's':
		return size_parse(span_of(optarg), &request->most.bytes, err);
	case 'f':
		if (span_to_u64(span_of(optarg), &request->most.entries))
			return 0;
		return error_set(err, -EINVAL, "--max-files takes a number, not '%s'", optarg);
	default:
		fputs(help, stdout);
		return 1;
	}
}

/* Returns 1 if it has printed the help. */
static int parse(int argc, char **argv, struct import_request *request,
                 struct invocation *invocation, struct error *err)
{
	static const struct option options[] = {
		{ "platform", required_argument, NULL, 'p' },
		{ "image", required_argument, NULL, 'i' },
		{ "isolation", required_argument, NULL, 'l' },
		{ "plain-http", no_argument, NULL, 'H' },
		{ "max-size", required_argument, NULL, 's' },
		{ "max-files", required_argument, NULL, 'f' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "help", no_argument, NULL, 'h' },
		{ "state", required_argument, NULL, 'S' }, /* for hutch's other programs */
		{ 0 },
	};
	int r = 0;

	for (int flag; r == 0 && (flag = getopt_long(argc, argv, ":hq", options, NULL)) != -1;)
		r = flag == '?' || flag == ':'
		            ? error_set(err, -EINVAL, "%s '%s'; see `hutch template import --help`",
		                        flag == '?' ? "unknown flag" : "no value after",
		                        argv[optind - 1])
		            : take_flag(flag, request, invocation, err);
	if (r != 0)
		return r;
	if (argc - optind != 2)
		return error_set(
			err, -EINVAL,
			"give a name and a source, as in `hutch template import py python:3.12`");
	request->name = argv[optind];
	request->source = argv[optind + 1];
	request->most.bytes = MIN(request->most.bytes, BYTES_CEILING);
	request->most.entries = MIN(request->most.entries, FILES_CEILING);

	AUTO_FREE char *name = NULL;
	return template_name_parse(request->name, &name, err);
}

static int run(int argc, char **argv, struct error *err)
{
	struct import_request request = { .most = { DEFAULT_MAX_BYTES, DEFAULT_MAX_FILES } };
	AUTO_TEMPLATE_STORE struct template_store store = { 0 };
	AUTO_INVOCATION struct invocation invocation;
	struct error untidy;
	int r = invocation_init(&invocation, POLICY_FOR_RUN, err);

	if (r < 0 || (r = parse(argc, argv, &request, &invocation, err)) != 0 ||
	    (r = template_store_open(&store, invocation.state, true, err)) < 0)
		return r;
	r = import_template(&store, &request, err);
	if (template_store_collect(&store, false, &untidy) < 0)
		log_line("%s", untidy.text);
	return r;
}

/* The other end of importer_fetch(). */
static int import_for_client(struct template_handle *out, struct error *err)
{
	AUTO_TEMPLATE_STORE struct template_store store = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *order = NULL;
	struct network network = { 0 };
	int r;

	if (fd_read_all(STDIN_FILENO, &text, 16 * MIB) < 0 ||
	    json_parse_object(buf_span(&text), 0, &order, err) < 0)
		return error_set(err, -EINVAL, "the importer cannot read its order");
	if ((r = template_store_open(&store, json_get_string(order, "state") ?: "", false, err)) <
	    0)
		return r;
	store.owner = json_get_string(order, "owner");

	const char *reference = json_get_string(order, "reference");
	uint64_t most_bytes = (uint64_t)json_integer_value(json_object_get(order, "most_bytes"));
	/* With its prefix, a reference is never taken for a path. */
	AUTO_FREE char *source = reference ? xformat("docker://%s", reference) : xstrdup("-");
	const struct import_request request = {
		.source = source,
		.is_quiet = true,
		.most = { MIN(most_bytes, DEFAULT_MAX_BYTES), DEFAULT_MAX_FILES },
		.out = out,
		.network = &network,
		.login = json_get_string(order, "login"),
		.is_upload = !reference,
	};
	if (reference)
		r = network_from_json(&network, json_object_get(order, "network"), err);
	else if (dup2(IMPORTER_UPLOAD_FD, STDIN_FILENO) < 0)
		r = error_errno(err, "cannot read the upload");
	if (r == 0)
		r = import_template(&store, &request, err);
	network_done(&network);
	return r;
}

static int answer_builder(void)
{
	AUTO_TEMPLATE struct template_handle made = { 0 };
	struct importer_answer answer = { 0 };

	if (import_for_client(&made, &answer.err) == 0)
		answer.err = (struct error){ 0 };
	memcpy(answer.record_id, made.record.id, sizeof(answer.record_id));
	return socket_send(STDOUT_FILENO, (struct span){ (char *)&answer, sizeof(answer) },
	                   &(struct fds){ { made.lock_fd }, answer.err.code == 0 }, 0) < 0;
}

int main(int argc, char **argv)
{
	struct error err;

	process_prepare();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	if (child_began(argc, argv))
		return answer_builder();
	if (run(argc, argv, &err) >= 0)
		return 0;
	log_line("%s", err.text);
	return EXIT_HUTCH_FAILED;
}

/* The input is the body of a client's stream. Each message goes to every reader of the process
 * service. */
#include "api/e2b/connect.h"

#include "api/e2b/process_request.h"
#include "fuzz/target.h"

static void read_every_way(json_t *message)
{
	AUTO_BUF struct buf bytes = { 0 };
	struct command_spec spec = { 0 };
	struct command_selector which;
	struct error err;
	bool to_terminal;
	int signal;

	if (process_read_spec(message, &spec, &err) == 0)
		REQUIRE(spec.argv.count > 0 && *spec.argv.items[0]);
	if (process_read_selector(message, &which, &err) == 0)
		REQUIRE(!which.tag || which.pid == 0);
	if (process_read_signal(message, &signal, &err) == 0)
		REQUIRE(signal == SIGKILL || signal == SIGTERM);
	process_read_input(message, &bytes, &to_terminal, &err);
	strv_done(&spec.argv);
	strv_done(&spec.env);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span in = { (const char *)data, size }, text;
	size_t taken = 0;
	struct error err;

	while (connect_take(&in, KIB, &text, &err) == 0) {
		AUTO_JSON json_t *message = NULL;

		REQUIRE(text.len <= KIB);
		taken += 5 + text.len;
		if (json_parse_object(text, JSON_ALLOW_NUL, &message, &err) == 0)
			read_every_way(message);
	}
	REQUIRE(taken + in.len == size);
	return 0;
}

/* The tools, as a model sees them. No argument can change the policy. */
#include "api/mcp/tools.h"

#define DEFAULT_TIMEOUT_S 120
#define DAY_S 86400

struct parameter {
	const char *name, *help;
	bool is_required;
	json_int_t least, most; /* it is text if the second is 0 */
};

#define TIMEOUT                                                                                    \
	{                                                                                          \
		"timeout", "Seconds after which it is stopped; by default 120", false, 1, DAY_S    \
	}
#define PATH_HELP "Absolute, or relative to the home folder"
#define ENCODING_HELP "`text`, as by default, or `base64` for any bytes"

static const struct tool {
	const char *name, *title, *help;
	tool_fn *run;
	bool only_reads;
	struct parameter parameters[4];
} tools[] = {
	{ "run_code",
	  "Run code",
	  "Runs code as a notebook's cell. Variables and imports last from one call to the next. "
	  "Returns what it prints, the value of its last expression, and its charts as images.",
	  tool_run_code,
	  false,
	  { { "code", "The source", true },
	    { "language", "python, as by default; or javascript, typescript, bash, r or java, if "
	                  "the sandbox has it" },
	    TIMEOUT } },
	{ "run_command",
	  "Run a command",
	  "Runs a command in a new bash, with no input, and returns its output and status. To "
	  "leave "
	  "a server running, end it with `>log 2>&1 &`.",
	  tool_run_command,
	  false,
	  { { "command", "As it would be typed", true },
	    { "cwd", "The folder to run it in" },
	    TIMEOUT } },
	{ "read_file",
	  "Read a file",
	  "Returns up to 40,000 bytes of a file. A PNG, JPEG, GIF or WebP comes as an image.",
	  tool_read_file,
	  true,
	  { { "path", PATH_HELP, true },
	    { "offset", "The byte to begin at; by default 0", false, 0, 1LL << 52 },
	    { "encoding", ENCODING_HELP } } },
	{ "write_file",
	  "Write a file",
	  "Creates or replaces a file, and any folders above it.",
	  tool_write_file,
	  false,
	  { { "path", PATH_HELP, true },
	    { "content", "All that it is to hold", true },
	    { "encoding", ENCODING_HELP } } },
	{ "list_files",
	  "List files",
	  "Lists a folder: a path on each line, with a file's size in bytes.",
	  tool_list_files,
	  true,
	  { { "path", PATH_HELP "; by default the first folder of commands" },
	    { "depth", "How many levels; by default 1", false, 1, 20 } } },
	{ "expose_port",
	  "Expose a port",
	  "Returns a URL at which the user can reach a server that listens in the sandbox.",
	  tool_expose_port,
	  false,
	  { { "port", "The server's port", true, 1, UINT16_MAX } } },
	{ "reset", "Reset the sandbox",
	  "Throws the sandbox away, with its files, variables and processes. The next call gets a "
	  "fresh one.",
	  tool_reset },
};

static json_t *describe_parameter(const struct parameter *parameter)
{
	return parameter->most
	               ? json_pack("{s:s, s:s, s:I, s:I}", "type", "integer", "description",
	                           parameter->help, "minimum", parameter->least, "maximum",
	                           parameter->most)
	               : json_pack("{s:s, s:s}", "type", "string", "description", parameter->help);
}

static json_t *describe(const struct tool *tool)
{
	json_t *properties = json_object(), *required = json_array();

	for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
		json_object_set_new(properties, parameter->name, describe_parameter(parameter));
		if (parameter->is_required)
			json_array_append_new(required, json_string(parameter->name));
	}
	/* clang-format off */
	return json_pack(
		"{s:s, s:s, s:s, s:{s:s, s:o, s:o, s:b}, s:{s:b}}",
		"name", tool->name,
		"title", tool->title,
		"description", tool->help,
		"inputSchema",
			"type", "object",
			"properties", properties,
			"required", required,
			"additionalProperties", false,
		"annotations",
			"readOnlyHint", tool->only_reads);
	/* clang-format on */
}

json_t *tools_describe(void)
{
	json_t *list = json_array();

	ARRAY_EACH(tool, tools)
		json_array_append_new(list, describe(tool));
	return list;
}

static int check_value(const struct parameter *parameter, json_t *value, struct error *err)
{
	double number = json_number_value(value);

	if (!value || json_is_null(value))
		return parameter->is_required
		               ? error_set(err, -EINVAL, "`%s` is required", parameter->name)
		               : 0;
	if (parameter->most && (!json_is_number(value) || number < (double)parameter->least ||
	                        number > (double)parameter->most))
		return error_set(err, -EINVAL, "`%s` must be a number from %lld to %lld",
		                 parameter->name, parameter->least, parameter->most);
	if (!parameter->most &&
	    (!json_is_string(value) ||
	     (span_has(json_span(value), '\0') && strcmp(parameter->name, "content") != 0)))
		return error_set(err, -EINVAL, "`%s` must be a string without NUL",
		                 parameter->name);
	return 0;
}

static int check_arguments(const struct tool *tool, json_t *arguments, struct error *err)
{
	AUTO_JSON json_t *rest = json_copy(arguments);

	if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
		return error_set(err, -EINVAL, "the arguments must be an object");
	for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
		if (check_value(parameter, json_object_get(arguments, parameter->name), err) < 0)
			return err->code;
		json_object_del(rest, parameter->name);
	}
	return json_object_size(rest) == 0
	               ? 0
	               : error_set(err, -EINVAL, "%s has no argument `%.100s`; leave it out",
	                           tool->name, json_object_iter_key(json_object_iter(rest)));
}

int tools_check(const char *name, json_t *arguments, tool_fn **out, struct error *err)
{
	ARRAY_EACH(tool, tools) {
		if (strcmp(tool->name, name) == 0) {
			*out = tool->run;
			return check_arguments(tool, arguments, err);
		}
	}
	return error_set(err, -ENOENT, "there is no tool '%.100s'; tools/list names them", name);
}

uint64_t tool_number(const struct mcp_call *call, const char *name, uint64_t absent)
{
	json_t *value = json_object_get(call->arguments, name);

	return json_is_number(value) ? (uint64_t)json_number_value(value) : absent;
}

uint64_t tool_timeout_ms(const struct mcp_call *call)
{
	return 1000 * tool_number(call, "timeout", DEFAULT_TIMEOUT_S);
}

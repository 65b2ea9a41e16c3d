/* A Dockerfile's instructions, read as BuildKit reads them. */
#include "base/alloc.h"
#include "base/json.h"
#include "base/text.h"
#include "build/recipe/lines.h"
#include "build/recipe/recipe.h"
#include "build/recipe/words.h"

struct parser {
	struct line_reader reader;
	const struct strv *skipped;
	const struct instruction *instruction;
	struct step *step;
	struct error *err;
};

struct instruction {
	const char *name;
	enum step_kind kind;
	int (*parse)(struct parser *parser, struct span rest);
	const char *why; /* it changes nothing, or is refused */
};

static int usage(struct parser *parser, const char *form)
{
	return error_set(parser->err, -EINVAL, "expected %s %s", parser->instruction->name, form);
}

/* Returns 1 for a JSON array. Anything else that starts with [ is for the shell, as `[ -e x ]`. */
static int parse_array(struct parser *parser, struct span rest)
{
	AUTO_JSON json_t *array = NULL;
	json_t *item;
	size_t i;

	if (rest.len > 0 && rest.data[0] == '[')
		array = json_loadb(rest.data, rest.len, 0, NULL);
	if (!array)
		return 0;
	json_array_foreach(array, i, item) {
		if (!json_is_string(item))
			return error_set(parser->err, -EINVAL, "%s [...] may hold only strings",
			                 parser->instruction->name);
		strv_add(&parser->step->args, json_string_value(item));
	}
	return 1;
}

static int parse_from(struct parser *parser, struct span rest)
{
	struct span image, as, name;

	if (!words_take_plain(&rest, &image))
		return usage(parser, "IMAGE [AS NAME]");
	strv_push(&parser->step->args, span_dup(image));
	if (!words_take_plain(&rest, &as))
		return 0;
	if (!span_is_nocase(as, "as") || !words_take_plain(&rest, &name) || rest.len > 0)
		return usage(parser, "IMAGE [AS NAME], and nothing after it, not even a comment");
	strv_push(&parser->step->args, span_dup(name));
	return 0;
}

static int parse_arg(struct parser *parser, struct span rest)
{
	struct span word;

	while (words_take_quoted(&rest, parser->reader.escape, &word)) {
		if (word.data[0] == '=')
			return usage(parser, "NAME[=DEFAULT], with no space before the =");
		strv_push(&parser->step->args, span_dup(word));
	}
	return parser->step->args.count > 0 ? 0 : usage(parser, "NAME[=DEFAULT]");
}

static int parse_pairs(struct parser *parser, struct span rest)
{
	struct strv *args = &parser->step->args;
	struct span word, name;

	while (words_take_quoted(&rest, parser->reader.escape, &word)) {
		if (!span_take_until(&word, '=', &name)) {
			/* The older form has one name, and the rest of the line is its value. */
			if (args->count > 0 || rest.len == 0)
				return usage(parser,
				             "NAME=VALUE...; quote a value that has spaces");
			name = word;
			word = words_trim(TAKE(rest, (struct span){ 0 }));
		}
		strv_push(args, span_dup(name));
		strv_push(args, span_dup(word));
	}
	return args->count > 0 ? 0 : usage(parser, "NAME=VALUE...");
}

static int parse_word(struct parser *parser, struct span rest)
{
	strv_push(&parser->step->args, span_dup(rest));
	return rest.len > 0 ? 0 : usage(parser, "and a value");
}

static int parse_shell(struct parser *parser, struct span rest)
{
	int r = parse_array(parser, rest);

	if (r >= 0 && parser->step->args.count == 0)
		return usage(parser, "[\"PROGRAM\", \"ARGUMENT\"...], in JSON");
	return MIN(r, 0);
}

/* A here-document alone is the script. Any others are handed on to the shell, which reads them. */
static int add_script(struct parser *parser, struct span command, struct buf *script)
{
	struct span rest = command;
	struct heredoc heredoc;
	int r;

	if (heredoc_find(&rest, &heredoc) && heredoc.word.len == command.len) {
		r = line_reader_take_heredoc(&parser->reader, &heredoc, script, parser->err);
		if (r == 0 && span_is(span_head(buf_span(script), 2), "#!"))
			return error_set(
				parser->err, -ENOTSUP,
				"RUN of a here-document that starts with #! is not supported; "
				"name the program, as in RUN python3 <<EOF");
		return r;
	}
	buf_add(script, command);
	for (rest = command; heredoc_find(&rest, &heredoc); buf_add(script, heredoc.name)) {
		buf_add(script, SPAN("\n"));
		r = line_reader_take_heredoc(&parser->reader, &heredoc, script, parser->err);
		if (r < 0)
			return r;
	}
	return 0;
}

static int parse_run(struct parser *parser, struct span rest)
{
	AUTO_BUF struct buf script = { 0 };
	int r = parse_array(parser, rest);

	parser->step->direct = r > 0;
	if (r == 0 && rest.len > 0 && (r = add_script(parser, rest, &script)) == 0)
		strv_add(&parser->step->args, buf_string(&script));
	if (r >= 0 && parser->step->args.count == 0)
		return usage(parser, "COMMAND");
	return MIN(r, 0);
}

static int parse_copy(struct parser *parser, struct span rest)
{
	struct span word, ahead = rest;
	struct heredoc heredoc;
	int r = parse_array(parser, rest);

	if (r < 0)
		return r;
	if (r == 0 && heredoc_find(&ahead, &heredoc))
		return error_set(parser->err, -ENOTSUP,
		                 "%s of a here-document is not supported; use RUN cat <<EOF >FILE",
		                 parser->instruction->name);
	while (r == 0 && words_take_plain(&rest, &word))
		strv_push(&parser->step->args, span_dup(word));
	return parser->step->args.count >= 2 ? 0 : usage(parser, "SOURCE... DESTINATION");
}

static int parse_remark(struct parser *parser, struct span rest)
{
	strv_add(&parser->step->args, parser->instruction->why);
	return 0;
}

static int parse_refused(struct parser *parser, struct span rest)
{
	const char *name = parser->instruction->name;

	for (size_t i = 0; i < parser->skipped->count; i++)
		if (span_is_nocase(span_of(name), parser->skipped->items[i])) {
			strv_add(&parser->step->args, "skipped, as --skip asks");
			return 0;
		}
	return error_set(parser->err, -ENOTSUP,
	                 "%s is not supported: %s. Remove it, or give --skip %s", name,
	                 parser->instruction->why, name);
}

static const struct instruction instructions[] = {
	{ "FROM", STEP_FROM, parse_from },
	{ "ARG", STEP_ARG, parse_arg },
	{ "ENV", STEP_ENV, parse_pairs },
	{ "LABEL", STEP_LABEL, parse_pairs },
	{ "USER", STEP_USER, parse_word },
	{ "WORKDIR", STEP_WORKDIR, parse_word },
	{ "SHELL", STEP_SHELL, parse_shell },
	{ "RUN", STEP_RUN, parse_run },
	{ "COPY", STEP_COPY, parse_copy },
	{ "ADD", STEP_ADD, parse_copy },
	/* Under Docker too, these make no difference to a container that is given a command. */
	{ "CMD", STEP_REMARK, parse_remark, "no effect: a sandbox is always given its command" },
	{ "EXPOSE", STEP_REMARK, parse_remark, "no effect: --publish opens a port" },
	{ "MAINTAINER", STEP_REMARK, parse_remark, "no effect: a template has no author" },
	{ "ENTRYPOINT", STEP_REMARK, parse_refused, "a sandbox runs its commands directly" },
	{ "HEALTHCHECK", STEP_REMARK, parse_refused, "nothing would run the check" },
	{ "ONBUILD", STEP_REMARK, parse_refused, "a template passes on no steps" },
	{ "STOPSIGNAL", STEP_REMARK, parse_refused, "a sandbox is stopped by SIGKILL" },
	{ "VOLUME", STEP_REMARK, parse_refused, "only --rw keeps a folder beyond a sandbox's end" },
};

static char **flag_slot(struct step *step, struct span name)
{
	bool copies = step->kind == STEP_COPY || step->kind == STEP_ADD;

	return step->kind == STEP_FROM && span_is(name, "platform") ? &step->platform
	       : step->kind == STEP_COPY && span_is(name, "from")   ? &step->from
	       : copies && span_is(name, "chown")                   ? &step->owner
	       : copies && span_is(name, "chmod")                   ? &step->mode
	                                                            : NULL;
}

static int parse_flags(struct parser *parser, struct span *rest)
{
	const char *instruction = parser->instruction->name;
	struct span ahead = *rest, word, name = { 0 };

	while (words_take_quoted(&ahead, parser->reader.escape, &word) &&
	       span_take_prefix(&word, "--")) {
		*rest = words_trim(ahead);
		if (!span_take_item(&word, '=', &name))
			break;

		char **slot = flag_slot(parser->step, name);
		if (!slot)
			return error_set(parser->err, -ENOTSUP,
			                 "%s --%.*s is not supported; remove it", instruction,
			                 SPAN_SHOWN(name));
		if (*slot || word.len == 0)
			return error_set(parser->err, -EINVAL, "%s takes --%.*s=VALUE, once",
			                 instruction, SPAN_SHOWN(name));
		*slot = span_dup(word);
	}
	return 0;
}

static int refuse_unknown(struct span name, struct error *err)
{
	ARRAY_EACH(instruction, instructions)
		if (text_distance(name, span_of(instruction->name)) <= 1)
			return error_set(err, -EINVAL,
			                 "unknown instruction '%.*s'; did you mean %s?",
			                 SPAN_SHOWN(name), instruction->name);
	for (size_t i = 0; i < name.len; i++)
		if (name.data[i] & 0x80)
			return error_set(
				err, -EINVAL,
				"unknown instruction '%.*s'; it has a character that is not "
				"ASCII, perhaps a no-break space",
				SPAN_SHOWN(name));
	return error_set(err, -EINVAL,
	                 "unknown instruction '%.*s'; does the line before it lack its \\?",
	                 SPAN_SHOWN(name));
}

static int parse_instruction(struct parser *parser, struct span line)
{
	struct span name = { 0 };

	words_take_plain(&line, &name);
	line = words_trim(line);
	ARRAY_EACH(instruction, instructions) {
		if (!span_is_nocase(name, instruction->name))
			continue;
		parser->instruction = instruction;
		parser->step->kind = instruction->kind;

		int r = instruction->kind == STEP_REMARK ? 0 : parse_flags(parser, &line);
		return r < 0 ? r : instruction->parse(parser, line);
	}
	return refuse_unknown(name, parser->err);
}

int recipe_from_dockerfile(struct span text, const char *name, const struct strv *skipped,
                           struct recipe *out, struct error *err)
{
	struct parser parser = { .skipped = skipped, .err = err };
	AUTO_RECIPE struct recipe recipe = { 0 };
	int r = line_reader_init(&parser.reader, text, err);
	unsigned number = parser.reader.number;

	recipe.escape = parser.reader.escape;
	while (r == 0) {
		AUTO_BUF struct buf joined = { 0 };

		number = line_reader_next(&parser.reader, &joined);
		if (number == 0)
			break;

		struct span line = words_trim(buf_span(&joined));
		parser.step = recipe_add(&recipe, xformat("%s:%u", name, number), line, err);
		r = parser.step ? parse_instruction(&parser, line) : -E2BIG;
	}
	if (r < 0) {
		error_prefix(err, "%s:%u", name, number);
		return r;
	}
	if (recipe.count == 0)
		return error_set(err, -EINVAL, "%s has no instructions; it must start with FROM",
		                 name);
	*out = TAKE(recipe, (struct recipe){ 0 });
	return 0;
}

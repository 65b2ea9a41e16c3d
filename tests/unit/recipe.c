#include "build/recipe/plan.h"
#include "build/recipe/words.h"
#include "unit/support.h"

static void test_words_expand(void **state)
{
	static const struct {
		const char *text, *wanted; /* "!" and words, for a refusal */
	} cases[] = {
		{ "$A ${A}x $Ax", "one onex " },
		{ "'$A' \"$A\" \\$A", "$A one $A" },
		{ "\"a\\\"b\\$A\\\\c\\d\"", "a\"b$A\\c\\d" },
		{ "'a\\'b", "a\\b" },
		{ "a\\ b\\", "a b" },
		{ "$ $. 5$", "$ $. 5$" },
		{ "$1x $$ $@.", "x  ." },
		{ "$QUOTED", "'$A'" },
		{ "${NONE:-x} ${EMPTY:-x} ${A:-x}", "x x one" },
		{ "${NONE-x} ${EMPTY-x} ${A-x}", "x  one" },
		{ "${NONE:+x} ${EMPTY:+x} ${A:+x}", "  x" },
		{ "${NONE+x} ${EMPTY+x} ${A+x}", " x x" },
		{ "${NONE:-${EMPTY:-\"$A}\"}}", "one}" },
		{ "${A:?} ${EMPTY?}", "one " },
		{ "${EMPTY:?}", "!EMPTY: must be given" },
		{ "${NONE?say $A}", "!NONE: say one" },
		{ "${V#*.} ${V##*.} ${V%.*} ${V%%.*} ${V#x} ${V%?}", "12.4 4 3.12 3 3.12.4 3.12." },
		{ "${V#[3]} ${V#\\*} ${NONE#a}", "3.12.4 3.12.4 " },
		{ "${V/./-}", "!${V/...} is not supported" },
		{ "${V:1}", "!${V:1...} is not supported" },
		{ "${A", "!no closing }" },
		{ "${A:-x", "!no closing }" },
		{ "${}", "!variable's name" },
		{ "\"open", "!is not closed" },
		{ "it's", "!is not closed" },
	};
	char *items[] = { "A=one", "EMPTY=", "V=3.12.4", "QUOTED='$A'" };
	const struct strv variables = { items, ARRAY_LEN(items) };

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *word = NULL;
		struct error err;
		int r = words_expand(row->text, '\\', &variables, &word, &err);

		expect((r < 0) == (row->wanted[0] == '!'), row->text);
		if (r < 0)
			expect_words(err.text, row->wanted + 1);
		else
			assert_string_equal(word, row->wanted);
	}
}

static int find_image(void *context, const char *name, const struct template_record **out,
                      struct error *err)
{
	static char *env[] = { "PATH=/p", "BASE=1" };
	static const struct template_record image = { .env = { env, 2 },
		                                      .user = "app",
		                                      .workdir = "/srv" };

	*out = &image;
	return strcmp(name, "missing") == 0 ? error_set(err, -ENOENT, "no such image") : 0;
}

static void add_list(struct buf *out, const struct strv *list, size_t first)
{
	for (size_t i = first; i < list->count; i++)
		buf_format(out, "<%s>", list->items[i]);
}

/* Variables are shown without the first, which is always PATH. */
static void describe_stage(struct buf *out, const struct stage *stage)
{
	if (stage->parent == NO_STAGE)
		buf_format(out, "from %s; ", stage->image ?: "nothing");
	else
		buf_format(out, "from #%zu; ", stage->parent);
	for (size_t i = 0; i < stage->action_count; i++) {
		const struct action *action = &stage->actions[i];

		if (action->kind == ACTION_NONE) {
			buf_format(out, "%s", action->remark ? "remark; " : "");
			continue;
		}
		add_list(out, &action->args, 0);
		buf_format(out, "%s%s", action->kind == ACTION_FOLDER ? "mkdir " : " ",
		           action->path);
		if (action->user)
			buf_format(out, " as %s", action->user);
		if (action->mode)
			buf_format(out, " mode %s", action->mode);
		if (action->from != NO_STAGE)
			buf_format(out, " of #%zu", action->from);
		add_list(out, &action->env, 1);
		buf_format(out, "; ");
	}
	add_list(out, &stage->record.env, 1);
	add_list(out, &stage->record.warm_modules, 0);
}

/* The plan in words, or "!" and the error. */
static void describe(struct buf *out, struct span text, const char *target)
{
	char *given[] = { "GIVEN=flag" }, *skipped[] = { "volume" };
	const struct plan_inputs inputs = { &(struct strv){ given, 1 }, target, find_image };
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_PLAN struct plan plan = { 0 };
	struct error err;
	int r = text.len > 0 && text.data[0] == '{'
	                ? recipe_from_json(text, "J", &recipe, &err)
	                : recipe_from_dockerfile(text, "D", &(struct strv){ skipped, 1 }, &recipe,
	                                         &err);

	if (r < 0 || plan_make(&recipe, &inputs, &plan, &err) < 0) {
		buf_format(out, "!%s", err.text);
		return;
	}
	for (size_t i = 0; i < plan.count; i++)
		if (plan.stages[i].needed)
			describe_stage(out, &plan.stages[i]);
}

struct row {
	const char *text, *wanted, *target;
};

static void check(const struct row *row)
{
	AUTO_BUF struct buf found = { 0 };

	describe(&found, span_of(row->text), row->target);
	if (row->wanted[0] == '!')
		expect_words(buf_string(&found), row->wanted);
	else
		assert_string_equal(buf_string(&found), row->wanted);
}

#define EMPTY "FROM scratch\n"
#define NOTHING "from nothing; "
#define SH "</bin/sh><-c>"

static void test_lines(void **state)
{
	static const struct row rows[] = {
		{ "\xef\xbb\xbf"
		  "from scratch\r\n\r\n  rUn\ta \\\r\n b\r\n",
		  NOTHING SH "<a  b> /; " },
		{ EMPTY "RUN a\\ \t\n  # gone \\\n\nb # stays", NOTHING SH "<ab # stays> /; " },
		{ EMPTY "RUN a\\\\\nRUN b\\", NOTHING SH "<a\\\\> /; " SH "<b> /; " },
		{ EMPTY "# no \\\nRUN a", NOTHING SH "<a> /; " },
		{ "# ESCAPE = `\n" EMPTY "ENV A=c:\\ `\n B=`$x", NOTHING "<A=c:\\><B=$x>" },
		{ "\n# escape=`\n" EMPTY "RUN a `", NOTHING SH "<a `> /; " },
		{ "# other=1\n# escape=`\n" EMPTY "RUN a `", NOTHING SH "<a `> /; " },
		{ "# syntax=docker/dockerfile:1.7\n# check=skip=all\n" EMPTY, NOTHING },
		{ "# syntax=other/frontend\n" EMPTY,
		  "!D:1: syntax=other/frontend is not supported" },
		{ "# escape=`\n# escape=`\n" EMPTY, "!D:2: the directive escape is given twice" },
		{ "# escape=x\n" EMPTY, "!D:1: the escape character" },
		{ "# a\rFROM scratch\r", "!D:1: lines end in a bare CR" },
		{ "# only\n", "!D has no instructions" },
		{ EMPTY "RUN a \\\n b\n && c", "!D:4: unknown instruction '&&'" },
		{ EMPTY "COPPY a b", "!D:2: unknown instruction 'COPPY'; did you mean COPY?" },
		{ "FROM\xc2\xa0scratch",
		  "!D:1: unknown instruction 'FROM\xc2\xa0scratch'; it has a" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

static void test_run(void **state)
{
	static const struct row rows[] = {
		{ EMPTY "RUN [\"a\", \"$b c\"]", NOTHING "<a><$b c> /; " },
		{ EMPTY "RUN [ -e $x ] && y", NOTHING SH "<[ -e $x ] && y> /; " },
		{ EMPTY "RUN ['a']", NOTHING SH "<['a']> /; " },
		{ EMPTY "RUN [\"a\", 1]", "!D:2: RUN [...] may hold only strings" },
		{ EMPTY "RUN []", "!D:2: expected RUN COMMAND" },
		{ EMPTY "RUN", "!D:2: expected RUN COMMAND" },
		{ EMPTY "SHELL [\"bash\", \"-ec\"]\nRUN a", NOTHING "<bash><-ec><a> /; " },
		{ EMPTY "SHELL bash -c", "!D:2: expected SHELL [" },
		{ EMPTY "RUN <<E\n# a \\\n\nb\nE\nRUN c",
		  NOTHING SH "<# a \\\n\nb\n> /; " SH "<c> /; " },
		{ EMPTY "RUN x <<-'A' 3<< B\n\ta\n\tA\nb\nB",
		  NOTHING SH "<x <<-'A' 3<< B\na\nA\nb\nB> /; " },
		{ EMPTY "RUN x '<<A' <<<B $((1<<2))", NOTHING SH "<x '<<A' <<<B $((1<<2))> /; " },
		{ EMPTY "RUN <<E\na", "!D:2: no line ends the here-document <<E" },
		{ EMPTY "RUN <<E\n#!/bin/x\nE",
		  "!D:2: RUN of a here-document that starts with #!" },
		{ EMPTY "RUN --mount=type=cache a", "!D:2: RUN --mount is not supported" },
		{ "FROM i\nRUN a", "from i; " SH "<a> /srv as app<BASE=1>; <BASE=1>" },
		{ "FROM i\nWORKDIR ../a b\nUSER 7:g\nWORKDIR c/\nRUN a",
		  "from i; mkdir /a b as app; mkdir /a b/c as 7:g; " SH
		  "<a> /a b/c as 7:g<BASE=1>; <BASE=1>" },
		{ EMPTY "USER $NONE", "!D:2: '' is not USER" },
		{ EMPTY "WORKDIR $NONE", "!D:2: the path is empty" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

static void test_variables(void **state)
{
	static const struct row rows[] = {
		{ EMPTY "ENV A=1 B=\"x y\" C=x\\ y D= E=a=b",
		  NOTHING "<A=1><B=x y><C=x y><D=><E=a=b>" },
		{ EMPTY "ENV A   x  \"y\"=z", NOTHING "<A=x  y=z>" },
		{ EMPTY "ENV A=1\nENV A=2 B=$A\nENV C=$A", NOTHING "<A=2><B=1><C=2>" },
		{ EMPTY "ENV P=$PATH",
		  NOTHING "<P=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin>" },
		{ EMPTY "ENV A=1 2", "!D:2: expected ENV NAME=VALUE" },
		{ EMPTY "ENV A", "!D:2: expected ENV NAME=VALUE" },
		{ EMPTY "ENV =1", "!D:2: '' cannot be a variable's name" },
		{ EMPTY "ARG A=1 B=$A C GIVEN=no\nRUN a",
		  NOTHING SH "<a> /<A=1><B=1><GIVEN=flag>; " },
		{ EMPTY "ENV A=$GIVEN", NOTHING "<A=>" },
		{ EMPTY "ARG A=arg\nENV A=env\nRUN a", NOTHING SH "<a> /<A=env>; <A=env>" },
		{ "ARG I=i J=${I}j\nFROM $J\nENV A=$I\nARG I\nENV B=$I",
		  "from ij; <BASE=1><A=><B=i>" },
		{ EMPTY "ARG TARGETOS\nENV A=$TARGETOS", NOTHING "<A=linux>" },
		{ EMPTY "ARG A = 1", "!D:2: expected ARG NAME[=DEFAULT]" },
		{ EMPTY "ARG I=i\nFROM $I", "!D:3: the image's name is empty" },
		{ "ENV A=1\n" EMPTY, "!D:1: only ARG may come before" },
		{ "ARG A", "!D:1: no FROM follows" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

static void test_copy_and_stages(void **state)
{
	static const struct row rows[] = {
		{ EMPTY "COPY a b /c/\nADD [\"a b\", \"c\"]", NOTHING "<a><b> /c/; <a b> /c; " },
		{ "FROM i\nCOPY a .", "from i; <a> /srv/; <BASE=1>" },
		{ EMPTY "ARG U=u M=640\nCOPY --chown=\"$U:g\" --chmod=$M $U /",
		  NOTHING "<u> / as u:g mode 640; " },
		{ EMPTY "COPY --chmod=u+x a b", "!D:2: --chmod=u+x is not supported" },
		{ EMPTY "COPY --chmod=17777 a b", "!D:2: --chmod=17777 is not supported" },
		{ EMPTY "COPY --chown a b", "!D:2: COPY takes --chown=VALUE, once" },
		{ EMPTY "COPY --exclude=x a b", "!D:2: COPY --exclude is not supported" },
		{ EMPTY "ADD --from=x a b", "!D:2: ADD --from is not supported" },
		{ EMPTY "ADD https://example.com/a b", "!D:2: ADD of a URL is not supported" },
		{ EMPTY "COPY <<E /a\nx\nE", "!D:2: COPY of a here-document is not supported" },
		{ EMPTY "COPY $NONE /", "!D:2: a source is empty" },
		{ EMPTY "COPY a", "!D:2: expected COPY SOURCE" },
		{ "FROM missing AS a\nFROM scratch as B\nARG X=1\nFROM b\nRUN a",
		  NOTHING "from #1; " SH "<a> /<X=1>; " },
		{ "FROM scratch AS a\nFROM missing", NOTHING, "A" },
		{ "FROM scratch AS a\nFROM missing", "!D:2: no such image" },
		{ EMPTY, "!--target b: no stage", "b" },
		{ EMPTY "COPY --from=i a b\n" EMPTY "COPY --from=0 c d",
		  "from i; <BASE=1>" NOTHING "<a> /b of #0; " NOTHING "<c> /d of #1; " },
		{ EMPTY "COPY --from=0 a b", "!D:2: COPY --from=0 must name an earlier stage" },
		{ EMPTY "COPY --from=z a b\nFROM scratch AS z",
		  "!D:2: COPY --from=z must name an" },
		{ "FROM scratch AS a\nFROM scratch AS A", "!D:2: another stage is named A" },
		{ "FROM scratch AS 1", "!D:1: a stage's name" },
		{ "FROM scratch a", "!D:1: expected FROM IMAGE [AS NAME]" },
		{ "FROM --platform=$BUILDPLATFORM scratch", NOTHING },
		{ "FROM --platform=linux/s390x scratch",
		  "!D:1: FROM --platform=linux/s390x is not" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

static void test_other_instructions(void **state)
{
	static const struct row rows[] = {
		{ EMPTY "CMD a\nEXPOSE 1\nMAINTAINER a\nLABEL a=b\nVOLUME /a",
		  NOTHING "remark; remark; remark; remark; remark; " },
		{ EMPTY "entrypoint a", "!D:2: ENTRYPOINT is not supported" },
		{ EMPTY "HEALTHCHECK --retries=1 CMD a", "!D:2: HEALTHCHECK is not supported" },
		{ EMPTY "ONBUILD RUN a", "!D:2: ONBUILD is not supported" },
		{ EMPTY "STOPSIGNAL 1", "!D:2: STOPSIGNAL is not supported" },
		{ EMPTY "LABEL hutch.warm-modules=\"a, b.c d\"", NOTHING "<a><b.c><d>" },
		{ EMPTY "LABEL hutch.warm-modules=scikit-learn",
		  "!D:2: 'scikit-learn' is not a Python" },
		{ EMPTY "LABEL hutch.warm=a", "!D:2: the label hutch.warm is not" },
		{ EMPTY "LABEL hutch.memory=none", "!D:2: a template cannot lift a limit" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

#define STEPS(list) "{\"fromImage\": \"scratch\", \"steps\": [" list "]}"
#define STEP(type, args) "{\"type\": \"" type "\", \"args\": [" args "]}"

static void test_listed_steps(void **state)
{
	static const struct row rows[] = {
		{ STEPS(STEP("ENV", "\"A\", \"'$B\"") "," STEP("RUN", "\"a\", \"u\"")),
		  NOTHING SH "<a> / as u<A='$B>; <A='$B>" },
		{ STEPS(STEP("COPY", "\"a\", \"b\", \"\", \"0755\"")),
		  NOTHING "<a> /b mode 0755; " },
		{ STEPS(STEP("ENV", "\"A\", \"1\", \"B\"")), "!J: step 1: the \"args\" of ENV" },
		{ STEPS(STEP("RUN", "1")), "!J: step 1: the \"args\" of RUN" },
		{ STEPS(STEP("CMD", "\"a\"")), "!J: step 1: the \"type\" 'CMD' is not" },
		{ "{\"steps\": []}", "!J: expected \"fromImage\"" },
		{ "{\"fromImageRegistry\": {}}", "!J: \"fromImageRegistry\" is not supported" },
	};

	ARRAY_EACH(row, rows)
		check(row);
}

static void test_limits(void **state)
{
	static const struct {
		const char *start, *repeated;
		size_t most;
		const char *refusal;
	} cases[] = {
		{ EMPTY, "RUN a\n", TEMPLATE_LAYERS_MAX, "at most 127 layers" },
		{ EMPTY, "ARG A\n", RECIPE_STEPS_MAX - 1, "at most 1000 steps" },
		{ EMPTY "ENV A=x\n", "ENV A=$A$A\n", 16, "more than 128 KiB" },
	};

	ARRAY_EACH(row, cases)
		for (size_t extra = 0; extra < 2; extra++) {
			AUTO_BUF struct buf text = { 0 }, found = { 0 };

			buf_add(&text, span_of(row->start));
			add_repeated(&text, row->repeated, row->most + extra);
			describe(&found, buf_span(&text), NULL);
			expect_words(buf_string(&found), extra ? row->refusal : NOTHING);
		}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_words_expand),
		cmocka_unit_test(test_lines),
		cmocka_unit_test(test_run),
		cmocka_unit_test(test_variables),
		cmocka_unit_test(test_copy_and_stages),
		cmocka_unit_test(test_other_instructions),
		cmocka_unit_test(test_listed_steps),
		cmocka_unit_test(test_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

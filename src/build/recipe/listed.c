/* Steps as a JSON list, in the form in which E2B's SDKs send them. */
#include "base/alloc.h"
#include "base/json.h"
#include "build/recipe/recipe.h"

static const struct step_type {
	const char *name;
	enum step_kind kind;
	size_t least, most;
	const char *form;
} step_types[] = {
	{ "RUN", STEP_RUN, 1, 2, "a command, and perhaps a user" },
	{ "COPY", STEP_COPY, 2, 4, "a source, a destination, and perhaps an owner and a mode" },
	{ "ENV", STEP_ENV, 2, SIZE_MAX, "names and values, in turn" },
	{ "WORKDIR", STEP_WORKDIR, 1, 1, "a folder" },
	{ "USER", STEP_USER, 1, 1, "a user" },
};

struct known_key {
	const char *name;
	json_type type; /* JSON_TRUE stands for both */
	const char *form;
};

static int check_keys(json_t *object, const struct known_key *known, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		const struct known_key *at = known;

		while (at->name && strcmp(at->name, key) != 0)
			at++;
		if (json_is_null(value))
			continue;
		if (!at->name)
			return error_set(err, -ENOTSUP, "\"%s\" is not supported; remove it", key);
		if (at->form && (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != at->type)
			return error_set(err, -EINVAL, "\"%s\" must be %s", key, at->form);
	}
	return 0;
}

/* An empty string stands for none. */
static char *copy_if_given(const json_t *string)
{
	return json_string_length(string) > 0 ? xstrdup(json_string_value(string)) : NULL;
}

static int fill_step(struct step *step, const struct step_type *type, json_t *args,
                     struct error *err)
{
	size_t count = json_array_size(args), i;
	bool fits = count >= type->least && count <= type->most &&
	            (type->kind != STEP_ENV || count % 2 == 0);
	AUTO_BUF struct buf text = { 0 };
	json_t *arg;

	buf_format(&text, "%s", type->name);
	json_array_foreach(args, i, arg) {
		fits = fits && json_is_string(arg);
		if (fits && (i < type->least || type->kind == STEP_ENV)) {
			strv_add(&step->args, json_string_value(arg));
			buf_format(&text, " %s", json_string_value(arg));
		}
	}
	if (!fits)
		return error_set(err, -EINVAL, "the \"args\" of %s are strings: %s", type->name,
		                 type->form);
	free(step->text);
	step->text = xstrdup(buf_string(&text));
	step->kind = type->kind;
	if (type->kind == STEP_RUN)
		step->user = copy_if_given(json_array_get(args, 1));
	if (type->kind == STEP_COPY) {
		step->owner = copy_if_given(json_array_get(args, 2));
		step->mode = copy_if_given(json_array_get(args, 3));
	}
	return 0;
}

static int parse_step(struct step *step, json_t *object, struct error *err)
{
	static const struct known_key known[] = {
		{ "type" },
		{ "args" },
		{ "force", JSON_TRUE, "true or false" },
		{ "filesHash", JSON_STRING, "a string" },
		/* The JavaScript SDK has acted on these already. */
		{ "forceUpload" },
		{ "resolveSymlinks" },
		{ "gzip" },
		{ 0 },
	};
	const char *name = json_get_string(object, "type");
	int r = check_keys(object, known, err);

	if (r < 0)
		return r;
	step->files_hash = copy_if_given(json_object_get(object, "filesHash"));
	step->forced |= json_is_true(json_object_get(object, "force"));
	ARRAY_EACH(type, step_types)
		if (name && strcmp(name, type->name) == 0)
			return fill_step(step, type, json_object_get(object, "args"), err);
	return error_set(err, -ENOTSUP, "the \"type\" '%s' is not RUN, COPY, ENV, WORKDIR or USER",
	                 name ? name : "");
}

static int parse_head(struct recipe *recipe, json_t *root, const char *name, struct error *err)
{
	static const struct known_key known[] = {
		{ "fromImage", JSON_STRING, "a string" },
		{ "fromTemplate", JSON_STRING, "a string" },
		{ "steps" },
		{ "startCmd", JSON_STRING, "a string" },
		{ "readyCmd", JSON_STRING, "a string" },
		{ "force", JSON_TRUE, "true or false" },
		{ 0 },
	};
	const char *image = json_get_string(root, "fromImage");
	const char *template = json_get_string(root, "fromTemplate");
	int r = check_keys(root, known, err);

	if (r < 0)
		return r;
	if (!image == !template || !json_is_array(json_object_get(root, "steps")))
		return error_set(
			err, -EINVAL,
			"expected \"fromImage\" or \"fromTemplate\", and a list of \"steps\"");

	AUTO_FREE char *text = xformat("FROM %s", image ? image : template);
	struct step *from = recipe_add(recipe, xformat("%s: base", name), span_of(text), err);
	strv_add(&from->args, image ? image : template);
	from->forced = json_is_true(json_object_get(root, "force"));
	recipe->start_command = copy_if_given(json_object_get(root, "startCmd"));
	recipe->ready_command = copy_if_given(json_object_get(root, "readyCmd"));
	return 0;
}

int recipe_from_json(struct span text, const char *name, struct recipe *out, struct error *err)
{
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_JSON json_t *root = NULL;
	json_t *object;
	size_t i;
	int r;

	span_take_prefix(&text, "\xef\xbb\xbf");
	if ((r = json_parse_object(text, 0, &root, err)) < 0 ||
	    (r = parse_head(&recipe, root, name, err)) < 0) {
		error_prefix(err, "%s", name);
		return r;
	}
	json_array_foreach(json_object_get(root, "steps"), i, object) {
		struct step *step =
			recipe_add(&recipe, xformat("%s: step %zu", name, i + 1), SPAN(""), err);

		if (step)
			step->forced = json_is_true(json_object_get(root, "force"));
		r = step ? parse_step(step, object, err) : -E2BIG;
		if (r < 0) {
			error_prefix(err, "%s: step %zu", name, i + 1);
			return r;
		}
	}
	*out = TAKE(recipe, (struct recipe){ 0 });
	return 0;
}

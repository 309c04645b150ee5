// Ranks the sections in passages.js. The whole phrase counts most, and most of all in a heading.
{
  const query = (new URLSearchParams(location.search).get("q") ?? "").trim()
  // Quotes, a full stop and a call's brackets are not part of a word, and the API's names begin with hs.
  const plain = query.replace(/["“”]|\.(?=\s|$)|\(\)/g, " ").replace(/\bhyperstrip\./gi, "hs.")
  const words = plain.split(/\s+/).filter(Boolean)
  // The pages have curly apostrophes, and a name such as CIFAR-10 is often typed without its hyphen.
  const escaped = words.map((word) =>
    word
      .replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
      .replace(/(?<=\p{L}{3}[^s\P{L}])s$/iu, "") // a plural finds its singular
      .replace(/['’]/g, "['’]")
      .replace(/(?<=\p{L})-?(?=\d)/gu, "[- ]?"),
  )
  // A word may go on, as a plural does, but a number may not.
  const pattern = (parts) =>
    new RegExp(`(?<![\\p{L}\\d])${parts.join("s?[-.\\s]+")}(?!\\.?\\d)\\p{L}*`, "giu")
  const phrase = pattern(escaped)
  const count = (regex, text) => (text.match(regex) ?? []).length
  const onPage = {}
  for (const { page, text } of passages) onPage[page] = (onPage[page] ?? 0) + count(phrase, text)
  const score = ({ page, heading, text }) =>
    escaped.every((word) => count(pattern([word]), `${page} ${heading} ${text}`))
      ? 1 + 8 * Math.sign(count(phrase, heading)) + 2 * count(phrase, page) +
        12 * !heading.replace(phrase, "") +
        3 * Math.log1p(count(phrase, text)) + 2 * Math.log1p(onPage[page])
      : 0
  const add = (parent, tag, text) =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }))

  const results = document.getElementById("search-results")
  const found = (words.length ? passages : []).filter(score).sort((a, b) => score(b) - score(a))
  for (const input of document.querySelectorAll("form.bd-search input")) input.value = query
  if (words.length) add(results, "p", `${found.length} section(s) found.`)
  const list = Object.assign(add(results, "ul", ""), { className: "search" })
  for (const { page, heading, address, text } of found) {
    const item = add(list, "li", "")
    const link = add(item, "a", page == heading ? page : `${page}: ${heading}`)
    const [match] = [...text.matchAll(phrase), ...text.matchAll(pattern([escaped[0]]))]
    const start = match?.index ?? 0, end = start + (match?.[0].length ?? 0)
    link.href = address
    const context = add(item, "p", (start > 80 ? "…" : "") + text.slice(Math.max(0, start - 80), start))
    add(context, "mark", text.slice(start, end))
    context.append(text.slice(end, end + 140) + (text.length > end + 140 ? "…" : ""))
  }
}

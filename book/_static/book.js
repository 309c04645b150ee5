const all = (selector) => [...document.querySelectorAll(selector)]

// A table that is too wide, or that squeezes its sentences, becomes a card for each row, with each value under its column's name.
function fitTables() {
  for (const table of all("article table.table:has(thead)")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim())
    for (const cell of table.querySelectorAll("tbody td")) {
      cell.dataset.label = names[cell.cellIndex]
      const long = cell.textContent.length > 22 || /\S{12}/.test(cell.textContent)
      cell.classList.toggle("long", long || !!cell.querySelector(".math"))
    }
    table.classList.toggle("cards", needsCards(table))
    // A formula cannot wrap, so it shrinks.
    for (const formula of table.querySelectorAll("td .math:has(mjx-math)")) {
      const scale = parseFloat(formula.style.fontSize || 1)
      const free = formula.closest("td").clientWidth - 24
      const needed = formula.querySelector("mjx-math").getBoundingClientRect().width / scale
      formula.style.fontSize = table.matches(".cards") && needed > free ? `${free / needed}em` : ""
    }
  }
}

// It measures a copy, since a table that changed even for a moment would move the reader's place.
function needsCards(table) {
  const room = table.parentElement.clientWidth, copy = table.cloneNode(true)
  copy.classList.remove("cards")
  for (const formula of copy.querySelectorAll(".math")) formula.style.fontSize = ""
  const holder = table.parentElement.appendChild(document.createElement("div"))
  holder.style.cssText = `position: fixed; visibility: hidden; width: ${room}px`
  holder.append(copy)
  const cramped = (cell) => cell.textContent.length > 60 && cell.clientWidth < 140
  const needed = [...copy.querySelectorAll("td")].some(cramped) || copy.scrollWidth > room + 1
  holder.remove()
  return room > 0 && needed
}
fitTables()
for (const event of ["load", "resize", "beforeprint", "afterprint"]) addEventListener(event, fitTables)
addEventListener("toggle", fitTables, true)
addEventListener("load", () => window.MathJax?.startup?.promise?.then(fitTables))

// Formulas and widgets take their room late. Until the reader moves, a link's target stays at the top.
{
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)))
  const follower = new ResizeObserver(() => target.scrollIntoView({ behavior: "instant" }))
  const [{ type }] = performance.getEntriesByType("navigation")
  if (target && type == "navigate") follower.observe(document.querySelector("article"))
  for (const event of ["wheel", "pointerdown", "keydown", "hashchange"]) {
    addEventListener(event, () => follower.disconnect(), { capture: true, passive: true })
  }
}

// When a phone is turned, the text reflows and tables become cards. The reader's place stays at the top.
{
  const blocks = all("article :is(h1, h2, h3, p, li, tbody tr, pre, img)")
  const TOP = 60 // under the page's header
  let width = innerWidth, place, share
  const note = () => {
    if (innerWidth != width) return
    const reaches = (block) => block.getBoundingClientRect().bottom > TOP
    place = scrollY > 0 && blocks.find((block) => reaches(block) && !block.closest("details:not([open])"))
    const { top, height } = place ? place.getBoundingClientRect() : {}
    share = Math.max(0, (TOP - top) / height)
  }
  addEventListener("scroll", note, { passive: true })
  addEventListener("resize", () => {
    if (place && innerWidth != width) {
      const { top, height } = place.getBoundingClientRect()
      scrollBy({ top: top + share * height - TOP, behavior: "instant" })
    }
    width = innerWidth
  })
}

for (const event of ["pointerdown", "pointerover", "pointermove"]) {
  addEventListener(event, ({ pointerType }) => (document.documentElement.dataset.pointer = pointerType), true)
}

// A figure opens at its full size, to be panned. A tap, its button, Escape or Back closes it.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties)
for (const image of all("article img:not(.widget-still)")) {
  const enlarge = (event) => {
    event.preventDefault()
    const dialog = make("dialog", { className: "enlarged", ariaLabel: "Enlarged figure", tabIndex: 0 })
    dialog.append(make("button", { textContent: "Close" }), make("img", { src: image.src, alt: image.alt }))
    dialog.addEventListener("click", () => dialog.close())
    dialog.addEventListener("close", () => {
      dialog.remove()
      if (history.state?.enlarged) history.back()
    })
    history.pushState({ enlarged: true }, "")
    // The theme takes Escape for its own dialogs, and the arrows for turning pages.
    dialog.addEventListener("keydown", (event) => {
      event.stopPropagation()
      if (event.key == "Escape") dialog.close()
    })
    document.body.appendChild(dialog).showModal()
    dialog.focus() // or the keys would not scroll it
  }
  image.tabIndex = 0
  image.addEventListener("click", enlarge)
  image.addEventListener("keydown", (event) => event.key == "Enter" && enlarge(event))
}

addEventListener("popstate", () => document.querySelector("dialog.enlarged")?.close())

for (const link of all(".page-toc a")) {
  link.addEventListener("click", () => link.closest("dialog")?.close())
}

// A browser ignores a link's download attribute on file://, and shows the source in a tab.
function saveSource(name, content) {
  const bytes = Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))
  const href = URL.createObjectURL(new Blob([bytes]))
  make("a", { href, download: name }).click()
}
for (const link of all(".btn-download-source-button")) {
  link.addEventListener("click", (event) => {
    event.preventDefault()
    document.head.append(make("script", { src: `${link.href}.js` }))
  })
}

// Paper is white, whatever the screen's theme.
let screenTheme
addEventListener("beforeprint", () => {
  document.querySelector("dialog.enlarged")?.close()
  screenTheme = document.documentElement.dataset.theme
  document.documentElement.dataset.theme = "light"
})
addEventListener("afterprint", () => (document.documentElement.dataset.theme = screenTheme))

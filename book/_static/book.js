const all = (selector) => [...document.querySelectorAll(selector)]

// A table that is too wide, or that squeezes its sentences, becomes a card for each row, with each value under its column's name.
function fitTables() {
  for (const table of all("article table.table:has(thead)")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim())
    for (const cell of table.querySelectorAll("tbody td")) {
      cell.dataset.label = names[cell.cellIndex]
      cell.classList.toggle("long", cell.textContent.length > 22 || !!cell.querySelector(".math"))
    }
    table.classList.remove("cards")
    const room = table.parentElement.clientWidth
    const cramped = (cell) => cell.textContent.length > 60 && cell.clientWidth < 140
    const squeezed = room > 0 && [...table.querySelectorAll("td")].some(cramped)
    table.classList.toggle("cards", squeezed || table.scrollWidth > room + 1)
    // A formula cannot wrap, so it shrinks.
    for (const formula of table.querySelectorAll("td .math:has(mjx-math)")) {
      formula.style.fontSize = ""
      const free = formula.closest("td").clientWidth - 24
      const needed = formula.querySelector("mjx-math").getBoundingClientRect().width
      if (table.matches(".cards") && needed > free) formula.style.fontSize = `${free / needed}em`
    }
  }
}
fitTables()
for (const event of ["load", "resize", "beforeprint", "afterprint"]) addEventListener(event, fitTables)
addEventListener("toggle", fitTables, true)
addEventListener("load", () => window.MathJax?.startup?.promise?.then(fitTables))

// A figure opens at its full size, to be panned. A tap, its button or Escape closes it.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties)
for (const image of all("article img:not(.widget-still)")) {
  const enlarge = (event) => {
    event.preventDefault()
    const dialog = make("dialog", { className: "enlarged", ariaLabel: "Enlarged figure" })
    dialog.append(make("button", { textContent: "Close" }), make("img", { src: image.src, alt: image.alt }))
    dialog.addEventListener("click", () => dialog.close())
    dialog.addEventListener("close", () => dialog.remove())
    // The theme takes Escape for its own dialogs, and the arrows for turning pages.
    dialog.addEventListener("keydown", (event) => {
      event.stopPropagation()
      if (event.key == "Escape") dialog.close()
    })
    document.body.appendChild(dialog).showModal()
  }
  image.tabIndex = 0
  image.addEventListener("click", enlarge)
  image.addEventListener("keydown", (event) => event.key == "Enter" && enlarge(event))
}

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
  screenTheme = document.documentElement.dataset.theme
  document.documentElement.dataset.theme = "light"
})
addEventListener("afterprint", () => (document.documentElement.dataset.theme = screenTheme))

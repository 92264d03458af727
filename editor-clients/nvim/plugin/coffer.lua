if vim.g.loaded_coffer or vim.fn.has("nvim-0.11") == 0 then
  return
end
vim.g.loaded_coffer = true

vim.api.nvim_create_user_command("Coffer", function(invocation)
  require("coffer.command").run_command(invocation)
end, {
  nargs = "*",
  range = true,
  desc = "See, search and correct your agents' memory",
  complete = function(prefix, line)
    return require("coffer.command").complete_subcommand(prefix, line)
  end,
})

local group = vim.api.nvim_create_augroup("coffer", {})

vim.api.nvim_create_autocmd({ "BufReadPost", "BufNewFile", "BufFilePost" }, {
  group = group,
  callback = function(event)
    if require("coffer.config").get_options().attach then
      require("coffer.client").attach_buffer(event.buf)
    end
  end,
})

-- Neovim treats a buffer name as a URL, and does not expand it, only if "://" or ":/" follows the scheme.
vim.api.nvim_create_autocmd("BufReadCmd", {
  group = group,
  pattern = "coffer:/*",
  nested = true,
  callback = function(event)
    require("coffer.views").load_view(event.buf)
  end,
})

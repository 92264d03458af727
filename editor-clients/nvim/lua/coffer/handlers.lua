-- Handlers for requests and notifications from the server.

--- Schedules `operation` and yields until it calls `resolve`. Server request handlers run in a coroutine.
---@param operation fun(resolve: fun(value: any))
local function await_callback(operation)
  local thread = coroutine.running()
  vim.schedule(function()
    operation(vim.schedule_wrap(function(value)
      coroutine.resume(thread, value)
    end))
  end)
  return coroutine.yield() or vim.NIL
end

local function format_choice(choice)
  return choice.description and ("%s  (%s)"):format(choice.label, choice.description) or choice.label
end

--- Focuses a regular window, so that a document never replaces the sidebar or a floating window.
local function focus_editing_window()
  local function is_editing_window(win)
    return not vim.wo[win].winfixbuf and vim.api.nvim_win_get_config(win).relative == ""
  end
  local candidates = { vim.api.nvim_get_current_win(), vim.fn.win_getid(vim.fn.winnr("#")) }
  local win = vim.iter(vim.list_extend(candidates, vim.api.nvim_tabpage_list_wins(0))):find(is_editing_window)
  if win then
    vim.api.nvim_set_current_win(win)
  else
    vim.cmd("botright vnew")
  end
end

---@type table<string, lsp.Handler>
return {
  ["coffer/input"] = function(_, params)
    return await_callback(function(resolve)
      vim.ui.input({ prompt = params.prompt .. ": ", default = params.value }, resolve)
    end)
  end,

  ["coffer/pick"] = function(_, params)
    return await_callback(function(resolve)
      vim.ui.select(
        params.choices,
        { prompt = params.prompt, format_item = format_choice, kind = "coffer" },
        function(_, index)
          resolve(index and index - 1)
        end
      )
    end)
  end,

  ["coffer/save"] = function(_, params)
    return await_callback(function(resolve)
      resolve(require("coffer.files").save_buffer(params.uri))
    end)
  end,

  ["coffer/fileMoved"] = function(_, params)
    vim.schedule(function()
      require("coffer.files").handle_file_moved(params.uri, params.target ~= vim.NIL and params.target or nil)
    end)
  end,

  ["coffer/status"] = function(_, params)
    vim.notify(params.message)
  end,

  ["window/showMessage"] = function(_, params)
    vim.notify(params.message)
  end,

  ["coffer/changed"] = function()
    require("coffer.sidebar").refresh()
  end,

  ["coffer/showDiff"] = function(_, params)
    vim.cmd("tab sbuffer " .. vim.uri_to_bufnr(params.before))
    vim.cmd.diffthis()
    vim.cmd("rightbelow vertical sbuffer " .. vim.uri_to_bufnr(params.after))
    vim.cmd.diffthis()
  end,

  ["window/showDocument"] = function(err, params, context)
    focus_editing_window()
    -- Loading a view sends a synchronous request, which must not block inside this handler.
    return await_callback(function(resolve)
      local succeeded, result = pcall(vim.lsp.handlers["window/showDocument"], err, params, context)
      resolve(succeeded and result or { success = false })
    end)
  end,

  ["workspace/codeLens/refresh"] = function(_, _, context)
    require("coffer.lens").refresh_lenses(vim.lsp.get_client_by_id(context.client_id))
    return vim.NIL
  end,

  ["workspace/textDocumentContent/refresh"] = function(_, params)
    vim.schedule(function()
      require("coffer.views").refresh_view(params.uri)
    end)
    return vim.NIL
  end,
}
